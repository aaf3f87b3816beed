//! The built-in commands of Redis 7.0 to 8.8 and Valkey 9.1, one row for those that behave alike.
//!
//! `tests/integration/commands.rs` checks every row against `COMMAND` and `COMMAND GETKEYS` of each server.

use super::{
    Access, Channels, CommandId, Control, Effect as E, KeyType, Keys, Plain, Returns, Spec,
    TimeForm, Values,
};

const ONE: Keys = Keys::Range { first: 1, last: 1, step: 1 };
const TWO: Keys = Keys::Range { first: 1, last: 2, step: 1 };
const ALL: Keys = Keys::Range { first: 1, last: -1, step: 1 };
const ALL_BUT_TIMEOUT: Keys = Keys::Range { first: 1, last: -2, step: 1 };
const AFTER_SUBCOMMAND: Keys = Keys::Range { first: 2, last: 2, step: 1 };
const STORE_COUNTED: Keys = Keys::Counted { count_at: 2, step: 1, destination: true };

const fn counted(count_at: u8) -> Keys {
    Keys::Counted { count_at, step: 1, destination: false }
}

pub const fn keyless(name: &'static str) -> Spec {
    Spec {
        id: CommandId::OTHER,
        name,
        keys: Keys::None,
        values: Values::None,
        access: Access::Read,
        key_type: None,
        effect: E::Unknown,
        returns: Returns::Little,
        control: None,
        blocks: false,
        plain: Plain::NEVER,
        share: None,
        repeats: None,
    }
}

const fn read(name: &'static str, effect: E) -> Spec {
    let returns = match effect {
        E::ReadAll | E::ReadAndExpire | E::ReadEach => Returns::Whole,
        E::ReadRange => Returns::Positions,
        E::ReadBetween => Returns::Between,
        E::ReadSample => Returns::Sample,
        _ => Returns::Little,
    };
    Spec { keys: ONE, effect, returns, ..keyless(name) }
}

const fn write(name: &'static str, effect: E) -> Spec {
    Spec { access: Access::Write, ..read(name, effect) }
}

const fn store(name: &'static str, keys: Keys) -> Spec {
    Spec { access: Access::WriteFirst, keys, ..read(name, E::Store) }
}

const fn store_if_asked(name: &'static str, options_at: u8) -> Spec {
    Spec { access: Access::WriteRest, ..store(name, Keys::WithStore { options_at }) }
}

const fn control(name: &'static str, control: Control) -> Spec {
    Spec { control: Some(control), ..keyless(name) }
}

impl Spec {
    const fn keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    const fn values(self, values: Values) -> Self {
        Self { values, ..self }
    }

    const fn returns(self, returns: Returns) -> Self {
        Self { returns, ..self }
    }

    const fn blocking(self) -> Self {
        Self { blocks: true, ..self }
    }
}

/// Rows by the type of key that they work on. A row's `name` lists its commands.
pub const TABLE: &[(Option<KeyType>, &[Spec])] = &[
    (Some(KeyType::String), STRINGS),
    (Some(KeyType::List), LISTS),
    (Some(KeyType::Set), SETS),
    (Some(KeyType::Zset), SORTED_SETS),
    (Some(KeyType::Hash), HASHES),
    (Some(KeyType::Stream), STREAMS),
    (None, ANY_TYPE),
    (None, NEWER_TYPES),
    (None, CONNECTION_AND_SERVER),
];

const STRINGS: &[Spec] = &[
    read("GET", E::ReadAll),
    read("MGET", E::ReadEach).keys(ALL),
    read("GETRANGE SUBSTR", E::ReadRange),
    read("STRLEN", E::Length),
    read("GETBIT BITCOUNT BITPOS BITFIELD_RO DIGEST", E::Unknown),
    read("LCS", E::Unknown).keys(TWO),
    read("PFCOUNT", E::Unknown).keys(ALL),
    write("GETEX", E::ReadAndExpire),
    write("GETDEL", E::Delete),
    write("SET", E::Set).values(Values::At(2)),
    write("SETNX GETSET", E::SetEach).values(Values::At(2)),
    write("SETEX", E::SetExpiring(TimeForm::Seconds)).values(Values::At(3)),
    write("PSETEX", E::SetExpiring(TimeForm::Millis)).values(Values::At(3)),
    write("MSET MSETNX", E::SetEach)
        .keys(Keys::Range { first: 1, last: -1, step: 2 })
        .values(Values::From(2)),
    write("MSETEX", E::SetEach)
        .keys(Keys::Counted { count_at: 1, step: 2, destination: false })
        .values(Values::From(3)),
    write("APPEND", E::Length).values(Values::At(2)),
    write("SETRANGE", E::Length).values(Values::At(3)),
    write("INCR INCRBY INCRBYFLOAT INCREX DECR DECRBY", E::Delete),
    write("SETBIT BITFIELD PFADD", E::Unknown),
    write("PFDEBUG", E::Unknown).keys(AFTER_SUBCOMMAND),
    Spec { effect: E::Unknown, ..store("PFMERGE", ALL) },
    store("BITOP", Keys::Range { first: 2, last: -1, step: 1 }),
];

const LISTS: &[Spec] = &[
    read("LRANGE", E::ReadRange),
    read("LINDEX", E::ReadElement),
    read("LLEN", E::Length),
    read("LPOS", E::Unknown),
    write("LPUSH RPUSH LPUSHX RPUSHX", E::Push).values(Values::From(2)),
    write("LINSERT", E::Push).values(Values::At(4)),
    write("LSET", E::Put).values(Values::At(3)),
    write("LREM", E::Remove),
    write("LTRIM", E::Trim),
    write("LPOP RPOP", E::Pop),
    write("BLPOP BRPOP", E::PopNamed).keys(ALL_BUT_TIMEOUT).blocking(),
    write("LMPOP", E::PopNamed).keys(counted(1)),
    write("BLMPOP", E::PopNamed).keys(counted(2)).blocking(),
    write("LMOVE RPOPLPUSH", E::Transfer).keys(TWO),
    write("BLMOVE BRPOPLPUSH", E::Transfer).keys(TWO).blocking(),
    store_if_asked("SORT", 2).returns(Returns::Sorted),
];

const SETS: &[Spec] = &[
    read("SMEMBERS", E::ReadAll),
    read("SSCAN", E::Scan),
    read("SCARD", E::Length),
    read("SRANDMEMBER", E::ReadSample),
    read("SISMEMBER SMISMEMBER", E::Unknown),
    read("SDIFF", E::Unknown).keys(ALL).returns(Returns::Difference),
    read("SINTER", E::Unknown).keys(ALL).returns(Returns::Intersection),
    read("SUNION", E::Unknown).keys(ALL).returns(Returns::Union),
    read("SINTERCARD", E::Unknown).keys(counted(1)),
    write("SADD", E::Add).values(Values::From(2)),
    write("SREM", E::Remove),
    write("SPOP", E::Pop),
    write("SMOVE", E::Transfer).keys(TWO),
    store("SDIFFSTORE SINTERSTORE SUNIONSTORE", ALL),
];

const SORTED_SETS: &[Spec] = &[
    read("ZRANGE ZREVRANGE", E::ReadRange),
    read("ZRANGEBYLEX ZRANGEBYSCORE ZREVRANGEBYLEX ZREVRANGEBYSCORE", E::ReadBetween),
    read("ZRANDMEMBER", E::ReadSample),
    read("ZSCAN", E::Scan),
    read("ZCARD", E::Length),
    read("ZCOUNT ZLEXCOUNT ZMSCORE ZRANK ZREVRANK ZSCORE", E::Unknown),
    read("GEODIST GEOHASH GEOPOS GEOSEARCH GEORADIUS_RO GEORADIUSBYMEMBER_RO", E::Unknown),
    read("ZDIFF", E::Unknown).keys(counted(1)).returns(Returns::Difference),
    read("ZINTER", E::Unknown).keys(counted(1)).returns(Returns::Intersection),
    read("ZUNION", E::Unknown).keys(counted(1)).returns(Returns::Union),
    read("ZINTERCARD", E::Unknown).keys(counted(1)),
    write("ZADD", E::Add).values(Values::Members { stride: 2 }),
    write("GEOADD", E::Add).values(Values::Members { stride: 3 }),
    write("ZINCRBY", E::Put).values(Values::At(3)),
    write("ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE", E::Remove),
    write("ZPOPMAX ZPOPMIN", E::Pop),
    write("BZPOPMAX BZPOPMIN", E::PopNamed).keys(ALL_BUT_TIMEOUT).blocking(),
    write("ZMPOP", E::PopNamed).keys(counted(1)),
    write("BZMPOP", E::PopNamed).keys(counted(2)).blocking(),
    store("ZDIFFSTORE ZINTERSTORE ZUNIONSTORE", STORE_COUNTED),
    store("ZRANGESTORE GEOSEARCHSTORE", TWO),
    store_if_asked("GEORADIUS", 6),
    store_if_asked("GEORADIUSBYMEMBER", 5),
];

const HASHES: &[Spec] = &[
    read("HGETALL", E::ReadAll),
    read("HKEYS", E::ReadHalf).returns(Returns::Names),
    read("HVALS", E::ReadHalf).returns(Returns::Values),
    read("HGET HMGET", E::ReadElement),
    read("HRANDFIELD", E::ReadSample),
    read("HSCAN", E::Scan),
    read("HLEN", E::Length),
    read("HEXISTS HSTRLEN HTTL HPTTL HEXPIRETIME HPEXPIRETIME", E::Unknown),
    write("HSET HMSET", E::Put).values(Values::From(2)),
    write("HSETNX", E::Add).values(Values::From(2)),
    write("HSETEX", E::Put).values(Values::Fields),
    write("HINCRBY HINCRBYFLOAT", E::Unknown).values(Values::At(2)),
    write("HDEL HGETDEL", E::Remove),
    write("HGETEX HEXPIRE HEXPIREAT HPEXPIRE HPEXPIREAT", E::Unknown),
    write("HPERSIST", E::Keeps),
];

const STREAMS: &[Spec] = &[
    read("XRANGE XREVRANGE", E::ReadBetween),
    read("XLEN", E::Length),
    read("XPENDING", E::Unknown),
    read("XINFO", E::Unknown).keys(AFTER_SUBCOMMAND),
    read("XREAD", E::ReadStreams).keys(Keys::Streams).returns(Returns::Following).blocking(),
    write("XREADGROUP", E::ReadStreams).keys(Keys::Streams).blocking(),
    write("XADD", E::AddEntry).values(Values::StreamEntry),
    write("XDEL XTRIM", E::Remove),
    write("XACKDEL XDELEX", E::Unknown),
    write("XACK XNACK XCLAIM XAUTOCLAIM XSETID XCFGSET XIDMPRECORD", E::Keeps),
    write("XGROUP", E::Keeps).keys(AFTER_SUBCOMMAND),
];

const ANY_TYPE: &[Spec] = &[
    read("EXISTS TOUCH", E::Exists).keys(ALL),
    read("TYPE", E::Type),
    read("DUMP", E::Exists),
    read("SORT_RO", E::Unknown).returns(Returns::Sorted),
    read("OBJECT MEMORY", E::Type).keys(AFTER_SUBCOMMAND),
    read("TTL", E::Ttl(TimeForm::Seconds)),
    read("PTTL", E::Ttl(TimeForm::Millis)),
    read("EXPIRETIME", E::Ttl(TimeForm::UnixSeconds)),
    read("PEXPIRETIME", E::Ttl(TimeForm::UnixMillis)),
    write("EXPIRE", E::Expire(TimeForm::Seconds)),
    write("PEXPIRE", E::Expire(TimeForm::Millis)),
    write("EXPIREAT", E::Expire(TimeForm::UnixSeconds)),
    write("PEXPIREAT", E::Expire(TimeForm::UnixMillis)),
    write("PERSIST", E::Persist),
    write("DEL UNLINK", E::Delete).keys(ALL),
    write("DELEX DELIFEQ", E::DeleteIf),
    write("RESTORE RESTORE-ASKING", E::Restore).values(Values::At(3)),
    write("RENAME RENAMENX", E::Rename).keys(TWO),
    Spec { access: Access::WriteRest, ..write("COPY", E::Copy).keys(TWO) },
    write("MOVE", E::Move),
    write("MIGRATE", E::Unknown).keys(Keys::Migrate),
    write("FLUSHDB", E::FlushDb).keys(Keys::None),
    write("FLUSHALL", E::FlushAll).keys(Keys::None),
    write("SWAPDB", E::SwapDb).keys(Keys::None),
    write("EVAL EVALSHA FCALL", E::Script).keys(counted(2)).values(Values::ScriptArgs),
    read("EVAL_RO EVALSHA_RO FCALL_RO", E::Script).keys(counted(2)),
];

/// Redis 8's arrays and vector sets: counted and guarded, but not measured.
const NEWER_TYPES: &[Spec] = &[
    read("ARCOUNT ARGET ARGETRANGE ARGREP ARINFO ARLASTITEMS ARLEN ARMGET ARNEXT", E::Unknown),
    read("AROP ARSCAN", E::Unknown),
    write("ARINSERT ARMSET", E::Unknown).values(Values::From(2)),
    write("ARRING ARSET", E::Unknown).values(Values::From(3)),
    write("ARDEL ARDELRANGE ARSEEK", E::Unknown),
    read("VCARD VDIM VEMB VGETATTR VINFO VISMEMBER VLINKS VRANDMEMBER VRANGE VSIM", E::Unknown),
    write("VADD VSETATTR", E::Unknown).values(Values::From(2)),
    write("VREM", E::Unknown),
];

const CONNECTION_AND_SERVER: &[Spec] = &[
    control("SELECT", Control::Select),
    control("AUTH", Control::Auth),
    control("HELLO", Control::Hello),
    control("RESET", Control::Reset),
    control("QUIT", Control::Quit),
    control("MULTI", Control::Multi),
    control("EXEC", Control::Exec),
    control("DISCARD", Control::Discard),
    control("WATCH", Control::Watch).keys(ALL),
    control("UNWATCH", Control::Unwatch),
    control("CLIENT", Control::Client),
    control("CLUSTER", Control::Cluster),
    control("ACL", Control::Acl),
    control("ASKING", Control::Asking),
    control("SCRIPT", Control::Script),
    control("SUBSCRIBE", Control::Subscribe(Channels::Plain)),
    control("PSUBSCRIBE", Control::Subscribe(Channels::Pattern)),
    control("SSUBSCRIBE", Control::Subscribe(Channels::Shard)),
    control("UNSUBSCRIBE", Control::Unsubscribe(Channels::Plain)),
    control("PUNSUBSCRIBE", Control::Unsubscribe(Channels::Pattern)),
    control("SUNSUBSCRIBE", Control::Unsubscribe(Channels::Shard)),
    control("MONITOR SYNC PSYNC REPLCONF", Control::Unpaired),
    control("READONLY", Control::ReadOnly(true)),
    control("READWRITE", Control::ReadOnly(false)),
    Spec { effect: E::Wait, ..keyless("WAIT WAITAOF") }.blocking(),
    keyless("PING ECHO TIME INFO ROLE DBSIZE KEYS SCAN RANDOMKEY PUBLISH SPUBLISH PUBSUB"),
    keyless("BGREWRITEAOF BGSAVE SAVE LASTSAVE SHUTDOWN FAILOVER REPLICAOF SLAVEOF"),
    keyless("CLUSTERSCAN TRIMSLOTS COMMAND COMMANDLOG CONFIG DEBUG"),
    keyless("FUNCTION HOTKEYS LATENCY LOLWUT MODULE PFSELFTEST SLOWLOG"),
];
