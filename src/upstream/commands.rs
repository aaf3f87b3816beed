//! Reads the reply to COMMAND, which is how commands of modules and newer servers get their keys.

use crate::command::{Keys, Learnt};
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};

/// Every command that the reply describes well enough.
pub fn describe_commands(reply: &OwnedFrame) -> Vec<Learnt> {
    items(reply).iter().filter_map(describe).collect()
}

fn describe(command: &OwnedFrame) -> Option<Learnt> {
    let [name, _arity, flags, first, last, step, rest @ ..] = items(command) else { return None };
    let has_flag = |flag| items(flags).iter().any(|known| known.as_str() == Some(flag));
    let key_specs = rest.get(2).map_or(&[][..], items);
    let range = || {
        let (first, step) =
            (integer(first).filter(|at| *at > 0)?, integer(step).filter(|by| *by > 0)?);
        Some(Keys::Range { first, last: integer(last)?, step })
    };
    let is_not_a_key = key_specs
        .iter()
        .filter_map(|spec| field(spec, "flags"))
        .flat_map(items)
        .any(|flag| flag.as_str() == Some("not_key"));
    let keys = counted_keys(key_specs).or_else(range).filter(|_| !is_not_a_key);
    Some(Learnt {
        name: name.as_str()?.into(),
        keys: keys.unwrap_or(Keys::None),
        writes: has_flag("write"),
        grows: has_flag("denyoom"),
        blocks: has_flag("blocking"),
    })
}

/// Keys that directly follow their count, perhaps after one destination.
fn counted_keys(key_specs: &[OwnedFrame]) -> Option<Keys> {
    let (counted, before) = key_specs.split_last()?;
    let number =
        |spec, stage, name| integer::<u8>(field(field(field(spec, stage)?, "spec")?, name)?);
    let count_offset = number(counted, "find_keys", "keynumidx")?;
    let destination =
        before.first().is_some_and(|spec| number(spec, "begin_search", "index") == Some(1));
    let keys = Keys::Counted {
        count_at: number(counted, "begin_search", "index")?.checked_add(count_offset)?,
        step: number(counted, "find_keys", "keystep").filter(|step| *step > 0)?,
        destination,
    };
    (number(counted, "find_keys", "firstkey")?.checked_sub(1)? == count_offset).then_some(keys)
}

fn items(frame: &OwnedFrame) -> &[OwnedFrame] {
    if let OwnedFrame::Array(items) = frame { items } else { &[] }
}

/// RESP2 sends a map as names and values in turn.
fn field<'a>(map: &'a OwnedFrame, name: &str) -> Option<&'a OwnedFrame> {
    items(map).chunks_exact(2).find(|pair| pair[0].as_str() == Some(name)).map(|pair| &pair[1])
}

fn integer<T: TryFrom<i64>>(frame: &OwnedFrame) -> Option<T> {
    if let OwnedFrame::Integer(number) = frame { T::try_from(*number).ok() } else { None }
}
