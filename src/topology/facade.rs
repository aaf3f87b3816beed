//! Puts the proxy's addresses in place of the nodes' in the replies that clients follow.
//!
//! A reply is picked by its command, and no value is ever searched. Only an address that the
//! topology confirms is rewritten.

use super::{Member, Node, Topology};
use crate::{
    config::{Host, Place},
    resp::{Value, is_option},
};

/// The kinds of reply that have addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressed {
    Redirect,
    Slots,
    Shards,
    /// One text of lines, or a list of lines.
    Nodes,
}

impl Addressed {
    pub fn of_cluster(subcommand: &[u8]) -> Option<Self> {
        let kinds = [
            ("SLOTS", Self::Slots),
            ("SHARDS", Self::Shards),
            ("NODES", Self::Nodes),
            ("REPLICAS", Self::Nodes),
            ("SLAVES", Self::Nodes),
        ];
        kinds.into_iter().find(|(name, _)| is_option(subcommand, name)).map(|(_, kind)| kind)
    }
}

/// `error` is without its marker.
pub fn is_redirect(error: &[u8]) -> bool {
    ["MOVED ", "ASK ", "REDIRECT "].iter().any(|code| error.starts_with(code.as_bytes()))
}

/// The cluster as one client is to see it.
pub struct Facade<'a> {
    pub topology: &'a Topology,
    /// The node that it is connected to.
    pub asked: &'a Node,
    pub host: &'a str,
    pub is_tls: bool,
}

impl Facade<'_> {
    /// `None` if it names a node that has no port here.
    pub fn rewrite(&self, kind: Addressed, reply: &[u8]) -> Option<Vec<u8>> {
        // A verbatim string differs from a plain one only in its marker.
        let is_verbatim = reply.starts_with(b"=");
        let mut value = match is_verbatim {
            true => Value::parse(&[b"$", &reply[1..]].concat())?,
            false => Value::parse(reply)?,
        };
        match (kind, &mut value) {
            (Addressed::Redirect, Value::Line(line)) => *line = self.redirect(line)?.into(),
            (Addressed::Nodes, Value::String(text)) => {
                let (format, lines) =
                    text.split_at_checked(if is_verbatim { "txt:".len() } else { 0 })?;
                *text = [format, self.nodes(lines)?.as_bytes()].concat();
            }
            (Addressed::Nodes, Value::List(_, lines)) => {
                for line in lines {
                    *line = Value::text(self.nodes(line.as_bytes())?);
                }
            }
            (Addressed::Slots, Value::List(_, ranges)) => {
                let mut nodes =
                    ranges.iter_mut().flat_map(|range| range.items_mut().iter_mut().skip(2));
                nodes.try_for_each(|node| self.slots_node(node))?;
            }
            (Addressed::Shards, Value::List(_, shards)) => {
                let nodes = shards.iter_mut().filter_map(|shard| shard.field_mut("nodes"));
                nodes.flat_map(Value::items_mut).try_for_each(|node| self.shards_node(node))?;
            }
            _ => {}
        }
        let mut output = Vec::with_capacity(reply.len());
        value.encode(&mut output);
        output[0] = reply[0];
        Some(output)
    }

    /// The node that a redirect is to, if the topology has it.
    pub fn target(&self, line: &[u8]) -> Option<&Member> {
        let (start, address) = str::from_utf8(line).ok()?.trim_end().rsplit_once(' ')?;
        let (name, port) = address.rsplit_once(':')?;
        let mut host = Host::announced(name.trim_matches(['[', ']']), port)?;
        let is_nameless = matches!(&*host.name, "" | "?");
        if let (true, Place::Tcp(asked)) = (is_nameless, &self.asked.place) {
            host.name.clone_from(&asked.name);
        }
        let owner =
            start.rsplit(' ').next()?.parse().ok().and_then(|slot| self.topology.slot_owner(slot));
        let ranked = self.topology.members.iter().filter_map(|member| {
            let listing = member.listing.as_ref()?;
            let is_other = *member.node != *self.asked;
            let fits = if is_nameless {
                is_other && listing.host.port == host.port
            } else {
                listing.is_at(&host)
            };
            fits.then_some((
                (listing.is_at(&host), Some(member) == owner, !listing.is_failing),
                member,
            ))
        });
        ranked.max_by_key(|(rank, _)| *rank).map(|(_, member)| member)
    }

    fn redirect(&self, line: &[u8]) -> Option<String> {
        let (start, _) = str::from_utf8(line).ok()?.rsplit_once(' ')?;
        Some(format!("{start} {}:{}", self.host, self.target(line)?.port?))
    }

    fn port_of(&self, id: &[u8]) -> Option<u16> {
        self.topology.listed_as(id)?.port
    }

    fn nodes(&self, text: &[u8]) -> Option<String> {
        let rewrite = |line: &str| {
            let [id, address, flags, rest] = Vec::from_iter(line.splitn(4, ' '))[..] else {
                return None;
            };
            match flags.split(',').find(|flag| ["handshake", "noaddr"].contains(flag)) {
                // It is there for a moment, under a made-up ID.
                Some("handshake") => return Some(String::new()),
                Some(_) => return Some(line.into()),
                None => {}
            }
            let mut extras = Vec::from_iter(address.split_once('@')?.1.split(','));
            extras
                .get_mut(1)
                .into_iter()
                .filter(|name| !name.is_empty())
                .for_each(|name| *name = self.host);
            let (host, port, extras) = (self.host, self.port_of(id.as_bytes())?, extras.join(","));
            Some(format!("{id} {host}:{port}@{extras} {flags} {rest}"))
        };
        str::from_utf8(text).ok()?.split_inclusive('\n').map(rewrite).collect()
    }

    fn slots_node(&self, node: &mut Value) -> Option<()> {
        let [host, port, id, metadata @ ..] = node.items_mut() else { return None };
        // A node whose address is lost has port 0.
        if *port != Value::integer(0_u16) {
            (*host, *port) = (Value::text(self.host), Value::integer(self.port_of(id.as_bytes())?));
            metadata.iter_mut().for_each(|metadata| self.rename(metadata));
        }
        Some(())
    }

    fn shards_node(&self, node: &mut Value) -> Option<()> {
        let id = node.field_mut("id")?.clone();
        let Value::List(_, fields) = node else { return None };
        let port_field = |fields: &[Value]| {
            fields
                .chunks_exact(2)
                .position(|pair| matches!(pair[0].as_bytes(), b"port" | b"tls-port"))
                .map(|pair| pair * 2)
        };
        let Some(place) = port_field(fields) else { return Some(()) };
        while let Some(at) = port_field(fields) {
            fields.drain(at..at + 2);
        }
        let name = Value::text(if self.is_tls { "tls-port" } else { "port" });
        fields.splice(place..place, [name, Value::integer(self.port_of(id.as_bytes())?)]);
        self.rename(node);
        Some(())
    }

    fn rename(&self, map: &mut Value) {
        for name in ["ip", "endpoint", "hostname"] {
            // An empty host name says that there is none.
            let is_given = |value: &&mut Value| name != "hostname" || !value.as_bytes().is_empty();
            map.field_mut(name)
                .filter(is_given)
                .into_iter()
                .for_each(|value| *value = Value::text(self.host));
        }
    }
}
