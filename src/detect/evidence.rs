//! What one command and its reply say about the size of one of its keys.

use super::{
    Certainty, Expiry, KeySize, Measure, Micros, Request, Source,
    size::{FIELD_BITS, doubt},
};
use crate::{
    command::{Args, Effect, KeyType, Part, TimeForm, Values, positions},
    resp::{Kind, Reply, is_option, parse_integer},
};
use std::hash::BuildHasher;

/// The longest cursor that a scan returns.
const CURSOR_BYTES: u64 = 20;

pub struct Evidence<'a> {
    pub request: &'a Request<'a>,
    /// Which of the request's keys this is.
    pub index: u32,
    pub name_len: u64,
    pub brought: u64,
    /// The key's part of a reply that is not an error. `None` if no reply will be seen.
    pub reply: Option<&'a Reply>,
    pub now: Micros,
}

impl Evidence<'_> {
    pub fn revise(&self, size: &mut KeySize) {
        match self.reply {
            Some(reply) => self.revise_any_type(size, reply),
            None => self.guess(size),
        }
        if size.has_expired(self.now) {
            *size = KeySize::default();
        }
    }

    /// Whether the reply gave the key's length outright.
    pub fn tells_length(&self) -> bool {
        let Request { spec, args, .. } = *self.request;
        let is_length = match spec.effect {
            Effect::Length | Effect::Push => self.reply.is_some_and(|reply| reply.integer > 0),
            Effect::ReadStreams | Effect::Store | Effect::Unknown => false,
            _ => Part::asked(spec, args, self.index).is_some_and(|part| part.is_whole()),
        };
        is_length && self.reply.is_some_and(|reply| reply.kind != Kind::Null)
    }

    /// Whether the reply says how many elements were removed.
    pub fn counts_removal(&self) -> bool {
        self.reply.is_some_and(|reply| match self.request.spec.effect {
            Effect::Remove => reply.kind == Kind::Integer,
            effect => matches!(effect, Effect::Pop | Effect::PopNamed | Effect::Transfer),
        })
    }

    /// Without a reply, take it that a write worked.
    fn guess(&self, size: &mut KeySize) {
        match self.request.spec.effect {
            Effect::Set | Effect::SetEach | Effect::SetExpiring(_) => self.replace_string(size),
            Effect::Delete | Effect::Restore => *size = KeySize::default(),
            Effect::Expire(form) => size.expiry = self.moment(form, self.request.args.word(0)),
            _ => {}
        }
        if self.request.spec.writes(self.index) {
            size.doubt();
        }
    }

    fn revise_any_type(&self, size: &mut KeySize, reply: &Reply) {
        let Request { spec, args, .. } = *self.request;
        let is_zero = reply.kind == Kind::Integer && reply.integer == 0;
        let writes = spec.writes(self.index);
        match spec.effect {
            Effect::Unknown | Effect::Script if writes => size.doubt(),
            Effect::Unknown | Effect::Script | Effect::Keeps | Effect::Type => {}
            // These concern two keys or a whole database, which is the table's business.
            Effect::Rename | Effect::Copy | Effect::Move => {}
            Effect::FlushDb | Effect::FlushAll | Effect::SwapDb => {}

            Effect::Delete => *size = KeySize::default(),
            Effect::Restore => {
                *size = KeySize {
                    bytes: Measure::exact(self.brought, Source::Request),
                    ..KeySize::default()
                };
                size.doubt();
            }
            // With no condition, only a missing key takes no expiry.
            Effect::Expire(_) if is_zero && args.words().count() == 1 => *size = KeySize::default(),
            Effect::DeleteIf if !is_zero => *size = KeySize::default(),
            Effect::Exists if is_zero => *size = KeySize::default(),
            Effect::Ttl(_) if reply.integer == -2 => *size = KeySize::default(),
            Effect::Ttl(_) if reply.integer < 0 => size.expiry = Expiry::Never,
            // Seconds come rounded, so allow for the longest that they can mean.
            Effect::Ttl(form) => size.expiry = self.time(form, reply.integer.saturating_add(1)),
            Effect::Expire(form) if !is_zero => size.expiry = self.moment(form, args.word(0)),
            Effect::Persist => size.expiry = Expiry::Never,
            Effect::DeleteIf | Effect::Exists | Effect::Expire(_) => {}

            Effect::Set => match was_set(args, reply) {
                Some(true) => self.replace_string(size),
                Some(false) if args.has("XX") => *size = KeySize::default(),
                Some(false) => {}
                None => size.doubt(),
            },
            Effect::SetEach | Effect::SetExpiring(_) if !is_zero => self.replace_string(size),
            Effect::Store if writes => {
                *size = KeySize { key_type: spec.key_type, ..KeySize::default() };
                set_length(size, reply);
            }
            Effect::SetEach | Effect::SetExpiring(_) | Effect::Store => {}
            // MGET has no error for a key of another type.
            Effect::ReadEach if reply.kind == Kind::Null && size.key_type != spec.key_type => {}

            _ => {
                // It worked, so if the key had another type, it has since been replaced unseen.
                if size.key_type != spec.key_type {
                    *size = KeySize { key_type: spec.key_type, ..KeySize::default() };
                }
                self.revise_by_read(size, reply);
                self.revise_by_write(size, reply);
            }
        }
    }

    fn revise_by_read(&self, size: &mut KeySize, reply: &Reply) {
        let Request { spec, args, .. } = *self.request;
        let is_string = spec.key_type == Some(KeyType::String);
        let is_whole = match spec.effect {
            Effect::ReadAll | Effect::ReadEach => true,
            Effect::ReadAndExpire => {
                if args.words().next().is_some() {
                    size.expiry = self.expiry_in_options();
                }
                true
            }
            Effect::ReadRange if !args.has("BYSCORE") && !args.has("BYLEX") => {
                let (bytes, elements) = self.contents(reply);
                let returned = if is_string { bytes } else { elements };
                let reaches_the_end = |stop| stop == -1 || stop >= returned as i64;
                args.integer(0) == Some(0) && args.integer(1).is_some_and(reaches_the_end)
            }
            Effect::ReadRange | Effect::ReadBetween => {
                Part::asked(spec, args, self.index).is_some_and(|part| part.is_whole())
            }
            Effect::ReadSample if args.integer(0).is_some_and(|count| count < 0) => return,
            Effect::ReadSample => reply.kind == Kind::Null,
            // Nothing but the last cursor, from the first.
            Effect::Scan => (reply.leaves, reply.bytes()) == (1, 1) && args.words().eq([b"0"]),
            Effect::ReadHalf => {
                size.set_length(reply.leaves, Source::Reply);
                return size.saw_at_least(reply.bytes(), 0, Source::Reply);
            }
            Effect::ReadElement | Effect::ReadStreams => {
                // RESP2 repeats a stream's name in its part of the reply.
                let name = if spec.effect == Effect::ReadStreams { self.name_len } else { 0 };
                let bytes = reply.bytes().saturating_sub(name);
                size.weigh_fields(self.field_names(), bytes);
                return size.saw_at_least(bytes, bytes.min(1), Source::Reply);
            }
            Effect::Length => return set_length(size, reply),
            _ => return,
        };
        let (bytes, elements) = self.contents(reply);
        if is_whole {
            size.bytes = Measure::exact(bytes, Source::Reply);
            size.elements = Measure::exact(elements, Source::Reply).filter(|_| !is_string);
        } else {
            size.saw_at_least(bytes, if is_string { 0 } else { elements }, Source::Reply);
        }
    }

    fn revise_by_write(&self, size: &mut KeySize, reply: &Reply) {
        let Request { spec, args, values, .. } = *self.request;
        let count = u64::try_from(reply.integer).unwrap_or(0);
        match spec.effect {
            // LINSERT found no pivot.
            Effect::Push if reply.integer < 0 => {}
            Effect::Push if count == 0 => *size = KeySize::default(),
            Effect::Push => {
                let before = count.saturating_sub(values.into());
                size.set_length(before, Source::Length);
                if before == 0 {
                    *size = KeySize {
                        key_type: spec.key_type,
                        expiry: Expiry::Never,
                        ..KeySize::default()
                    };
                    size.bytes = Measure::exact(0, Source::Request);
                    size.set_length(0, Source::Length);
                }
                self.add(size, values.into());
            }
            // HSETEX returns whether it wrote.
            Effect::Put if spec.values == Values::Fields && count == 0 => {}
            Effect::Add | Effect::Put => self.add_or_overwrite(size, reply),
            Effect::AddEntry if reply.kind != Kind::Null => {
                // Trimming by ID may take as much as was added, and there is no telling.
                if args.has("MINID") {
                    size.saw_at_least(self.brought, 1, Source::Request);
                    return size.doubt();
                }
                self.add(size, 1);
                if args.has("MAXLEN") {
                    let limit = args.after("MAXLEN").find_map(parse_integer);
                    keep_at_most(size, limit.map_or(u64::MAX, i64::unsigned_abs));
                    size.doubt();
                }
            }
            Effect::Remove if reply.kind == Kind::Array => {
                size.doubt();
                size.shrink(Some(reply.bytes()), 0);
            }
            Effect::Remove if count > 0 => {
                let heavy_bytes = size.take_heavy_fields(self.field_names());
                size.shrink(heavy_bytes, count);
                if heavy_bytes.is_some() {
                    doubt(&mut size.bytes);
                }
            }
            Effect::Pop | Effect::PopNamed => match self.contents(reply) {
                (_, 0) if spec.effect == Effect::PopNamed || args.word(0) != b"0" => {
                    *size = KeySize::default()
                }
                (bytes, elements) => size.shrink(Some(bytes), elements),
            },
            Effect::Transfer if reply.kind == Kind::Text || count > 0 => {
                let bytes = Some(reply.bytes()).filter(|_| reply.kind == Kind::Text);
                match (self.index, bytes) {
                    (0, _) => size.shrink(bytes, 1),
                    (_, Some(bytes)) => {
                        size.grow(bytes, 1);
                        size.saw_at_least(bytes, 1, Source::Reply);
                    }
                    // SMOVE does not say whether the member was there already.
                    (_, None) => size.doubt(),
                }
            }
            Effect::Transfer if self.index == 0 && reply.kind == Kind::Null => {
                *size = KeySize::default()
            }
            Effect::Trim => {
                let Some(known) = size.elements else { return };
                let [first, last] = [0, 1].map(|word| args.integer(word).unwrap_or(0));
                keep_at_most(size, positions(known.value, first, last));
            }
            _ => {}
        }
    }

    fn add(&self, size: &mut KeySize, elements: u64) {
        size.grow(self.brought, elements);
        size.saw_at_least(self.brought, elements, Source::Request);
    }

    fn add_or_overwrite(&self, size: &mut KeySize, reply: &Reply) {
        let Request { spec, args, values, .. } = *self.request;
        let is_hash = spec.key_type == Some(KeyType::Hash);
        let has_option = |option| !is_hash && args.has(option);
        let offered = u64::from(values) / if is_hash { 2 } else { 1 };
        let is_count_of_new =
            reply.kind == Kind::Integer && !has_option("CH") && spec.values != Values::Fields;
        let added = if is_count_of_new { reply.integer.unsigned_abs().min(offered) } else { 0 };
        if added == offered {
            size.weigh_fields(self.field_names(), self.brought);
            return self.add(size, added);
        }
        // Afterwards the key holds all that was offered, unless a condition stood in the way.
        let is_conditional = if is_hash { spec.effect == Effect::Add } else { has_option("XX") };
        if is_conditional {
            return;
        }
        let before = *size;
        let mut bytes_added = (self.brought as f64 * added as f64 / offered as f64) as u64;
        if is_hash {
            let is_all_overwritten = size.elements.is_some_and(|known| {
                known.certainty == Certainty::Exact
                    && is_count_of_new
                    && known.value <= offered - added
            });
            match size.take_heavy_fields(self.field_names()) {
                _ if is_all_overwritten => size.bytes = None,
                Some(replaced @ 1..) => {
                    size.shrink(Some(replaced), 0);
                    bytes_added = self.brought;
                }
                _ => {}
            }
            size.weigh_fields(self.field_names(), self.brought);
        }
        size.grow(bytes_added, added);
        // The request may have named an element twice, so what it raises is only an estimate.
        let counted = size.elements;
        size.saw_at_least(self.brought, offered, Source::Request);
        if !is_count_of_new || size.elements != counted {
            doubt(&mut size.elements);
        }
        if spec.effect == Effect::Put || !is_count_of_new || size.bytes != before.bytes {
            doubt(&mut size.bytes);
        }
    }

    fn replace_string(&self, size: &mut KeySize) {
        let Request { spec, args, .. } = *self.request;
        *size = KeySize {
            key_type: Some(KeyType::String),
            bytes: Measure::exact(self.brought, Source::Request),
            elements: None,
            heavy: Default::default(),
            memory: None,
            expiry: match spec.effect {
                Effect::SetExpiring(form) => self.moment(form, args.word(0)),
                // MSET has no options, and may have very many keys to search through.
                Effect::SetEach if spec.name != "MSETEX" => Expiry::Never,
                _ if args.has("KEEPTTL") => size.expiry,
                _ => self.expiry_in_options(),
            },
        };
    }

    /// The hash fields that the request names, as a Bloom filter.
    fn field_names(&self) -> u64 {
        let Request { spec, args, .. } = *self.request;
        if !spec.names_fields() {
            return 0;
        }
        let bits = |name| {
            let hash = foldhash::quality::FixedState::default().hash_one(name);
            (0..FIELD_BITS).fold(0, |bits, part| bits | 1 << (hash >> (part * 6) & 63))
        };
        // HSETEX's options come before the count of its fields.
        let options = args
            .words()
            .position(|word| spec.values == Values::Fields && is_option(word, "FIELDS"));
        let fields = args.words().skip(options.map_or(0, |at| at + 2));
        fields.map(bits).fold(0, |all, bits| all | bits)
    }

    /// The payload and number of the elements in `reply`, the same for RESP2 and RESP3.
    fn contents(&self, reply: &Reply) -> (u64, u64) {
        let Request { spec, args, .. } = *self.request;
        let (leading, leading_bytes) = match spec.effect {
            Effect::Scan => (1, CURSOR_BYTES),
            Effect::PopNamed => (1, self.name_len),
            _ => (0, 0),
        };
        let leaves =
            if reply.kind == Kind::Null { 0 } else { reply.leaves.saturating_sub(leading) };
        let bytes = reply.bytes().saturating_sub(leading_bytes);
        let has_pairs = || match spec.effect {
            Effect::Scan => !args.has("NOVALUES") && !args.has("NOSCORES"),
            Effect::ReadAll | Effect::Pop | Effect::PopNamed => true,
            _ => args.has("WITHSCORES") || args.has("WITHVALUES"),
        };
        match spec.key_type {
            Some(KeyType::Stream) => (bytes, reply.children),
            Some(KeyType::Hash) if has_pairs() => (bytes, leaves / 2),
            Some(KeyType::Zset) if has_pairs() => (reply.payload[leading as usize], leaves / 2),
            _ => (bytes, leaves),
        }
    }

    fn expiry_in_options(&self) -> Expiry {
        use TimeForm::*;
        let forms = [("EX", Seconds), ("PX", Millis), ("EXAT", UnixSeconds), ("PXAT", UnixMillis)];
        let args = self.request.args;
        let given = |(option, form)| Some(self.moment(form, args.after(option).next()?));
        forms.into_iter().find_map(given).unwrap_or(Expiry::Never)
    }

    fn moment(&self, form: TimeForm, word: &[u8]) -> Expiry {
        parse_integer(word).map_or(Expiry::Unknown, |amount| self.time(form, amount))
    }

    fn time(&self, form: TimeForm, amount: i64) -> Expiry {
        let (base, unit) = match form {
            TimeForm::Seconds => (self.now, 1_000_000),
            TimeForm::Millis => (self.now, 1_000),
            TimeForm::UnixSeconds => (0, 1_000_000),
            TimeForm::UnixMillis => (0, 1_000),
        };
        Expiry::At(base.saturating_add_signed(amount.saturating_mul(unit)))
    }
}

/// Whether a SET took place. With GET its reply is the old value, which does not always tell.
fn was_set(args: Args, reply: &Reply) -> Option<bool> {
    let existed = reply.kind != Kind::Null;
    if !args.has("GET") || args.has("XX") {
        Some(existed)
    } else if args.has("NX") {
        Some(!existed)
    } else {
        (!["IFEQ", "IFNE", "IFDEQ", "IFDNE"].iter().any(|option| args.has(option))).then_some(true)
    }
}

fn set_length(size: &mut KeySize, reply: &Reply) {
    match u64::try_from(reply.integer).unwrap_or(0) {
        0 => *size = KeySize::default(),
        bytes if size.key_type == Some(KeyType::String) => {
            size.bytes = Measure::exact(bytes, Source::Length)
        }
        elements => size.set_length(elements, Source::Length),
    }
}

fn keep_at_most(size: &mut KeySize, elements: u64) {
    let Some(known) = size.elements else { return };
    size.shrink(None, known.value.saturating_sub(elements));
    if known.certainty != Certainty::Exact {
        doubt(&mut size.elements);
    }
}
