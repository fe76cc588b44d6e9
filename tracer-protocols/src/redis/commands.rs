//! The commands, and how each is answered.

use rustc_hash::FxHashMap;
use tracer_format::schema::Name;

use crate::names::OTHER;

/// No command or subcommand is longer.
pub const MAX_WORD: usize = 32;
const MAX_UNLISTED: usize = 512;

const PLAIN: &str = "APPEND ASKING AUTH BGREWRITEAOF BGSAVE BITCOUNT BITFIELD BITFIELD_RO BITOP BITPOS \
    COPY DBSIZE DECR DECRBY DEL DISCARD DUMP ECHO EVAL EVALSHA EVALSHA_RO EVAL_RO EXEC EXISTS EXPIRE \
    EXPIREAT EXPIRETIME FAILOVER FCALL FCALL_RO FLUSHALL FLUSHDB GEOADD GEODIST GEOHASH GEOPOS \
    GEORADIUS GEORADIUSBYMEMBER GEORADIUSBYMEMBER_RO GEORADIUS_RO GEOSEARCH GEOSEARCHSTORE GET GETBIT \
    GETDEL GETEX GETRANGE GETSET HDEL HELLO HEXISTS HEXPIRE HEXPIREAT HEXPIRETIME HGET HGETALL HGETDEL \
    HGETEX HINCRBY HINCRBYFLOAT HKEYS HLEN HMGET HMSET HPERSIST HPEXPIRE HPEXPIREAT HPEXPIRETIME HPTTL \
    HRANDFIELD HSCAN HSET HSETEX HSETNX HSTRLEN HTTL HVALS INCR INCRBY INCRBYFLOAT INFO KEYS LASTSAVE \
    LCS LINDEX LINSERT LLEN LMOVE LMPOP LOLWUT LPOP LPOS LPUSH LPUSHX LRANGE LREM LSET LTRIM MGET \
    MIGRATE MONITOR MOVE MSET MSETNX MULTI PERSIST PEXPIRE PEXPIREAT PEXPIRETIME PFADD PFCOUNT PFMERGE \
    PSETEX PTTL PUBLISH RANDOMKEY READONLY READWRITE RENAME RENAMENX REPLICAOF RESTORE RESTORE-ASKING \
    ROLE RPOP RPOPLPUSH RPUSH RPUSHX SADD SAVE SCAN SCARD SDIFF SDIFFSTORE SELECT SET SETBIT SETEX \
    SETNX SETRANGE SINTER SINTERCARD SINTERSTORE SISMEMBER SLAVEOF SMEMBERS SMISMEMBER SMOVE SORT \
    SORT_RO SPOP SPUBLISH SRANDMEMBER SREM SSCAN STRLEN SUBSTR SUNION SUNIONSTORE SWAPDB TIME TOUCH TTL \
    TYPE UNLINK UNWATCH WAIT WAITAOF WATCH XACK XADD XAUTOCLAIM XCLAIM XDEL XLEN XPENDING XRANGE \
    XREVRANGE XSETID XTRIM ZADD ZCARD ZCOUNT ZDIFF ZDIFFSTORE ZINCRBY ZINTER ZINTERCARD ZINTERSTORE \
    ZLEXCOUNT ZMPOP ZMSCORE ZPOPMAX ZPOPMIN ZRANDMEMBER ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANGESTORE \
    ZRANK ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE ZREVRANGE ZREVRANGEBYLEX \
    ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE ZUNION ZUNIONSTORE";

const LISTS: [(Kind, &str); 10] = [
    (Kind::Plain, PLAIN),
    (Kind::Ping, "PING QUIT"),
    (Kind::Reset, "RESET"),
    (Kind::Shutdown, "SHUTDOWN"),
    (Kind::Blocking, "BLMOVE BLMPOP BLPOP BRPOP BRPOPLPUSH BZMPOP BZPOPMAX BZPOPMIN"),
    (Kind::MayBlock, "XREAD XREADGROUP"),
    (Kind::Subscription, "PSUBSCRIBE PUNSUBSCRIBE SSUBSCRIBE SUBSCRIBE SUNSUBSCRIBE UNSUBSCRIBE"),
    (Kind::Replication, "PSYNC SYNC"),
    (
        Kind::Container,
        "ACL CLIENT CLUSTER COMMAND CONFIG DEBUG FUNCTION LATENCY MEMORY MODULE OBJECT",
    ),
    (Kind::Container, "PUBSUB REPLCONF SCRIPT SENTINEL SLOWLOG XGROUP XINFO"),
];

const SUBCOMMANDS: &str = "ACK ADDSLOTS CACHING CAT CHANNELS CONSUMERS COUNT COUNTKEYSINSLOT CREATE \
    CREATECONSUMER DELCONSUMER DELETE DELSLOTS DELUSER DESTROY DOCS DOCTOR DRYRUN DUMP ENCODING EXISTS \
    FAILOVER FLUSH FORGET FREQ GENPASS GET GET-MASTER-ADDR-BY-NAME GETKEYS GETKEYSINSLOT GETNAME \
    GETREDIR GETUSER GROUPS HELP HISTOGRAM HISTORY ID IDLETIME INFO IS-MASTER-DOWN-BY-ADDR KEYSLOT KILL \
    LATEST LEN LINKS LIST LOAD LOG MASTER MASTERS MEET MYID NO-EVICT NO-TOUCH NODES NUMPAT NUMSUB OBJECT \
    PAUSE PURGE REFCOUNT RELOAD REPLICAS REPLICATE REPLY RESET RESETSTAT RESTORE REWRITE SAVE SENTINELS \
    SET SETID SETINFO SETNAME SETSLOT SETUSER SHARDCHANNELS SHARDNUMSUB SHARDS SLAVES SLEEP SLOTS STATS \
    STREAM TRACKING TRACKINGINFO UNBLOCK UNLOAD UNPAUSE USAGE USERS WHOAMI";

/// The prefixes of the commands of well-known modules.
const MODULES: &str = "AI BF CF CL CMS FT GRAPH JSON RG TDIGEST TOPK TS";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Plain,
    /// A subscriber may send it too.
    Ping,
    Reset,
    /// It is answered only if it fails.
    Shutdown,
    Blocking,
    /// It blocks if it has the option `BLOCK`.
    MayBlock,
    /// It is confirmed once for each channel.
    Subscription,
    /// From here on, the connection is a replica's.
    Replication,
    /// Its first argument is a subcommand.
    Container,
    /// `CLIENT REPLY`, which turns answers on or off.
    Reply,
}

#[derive(Clone)]
pub struct Command {
    pub name: Name,
    pub kind: Kind,
}

/// The commands that have been seen, by their words in capitals.
#[derive(Default)]
pub struct Commands {
    seen: FxHashMap<Box<[u8]>, Command>,
    unlisted: usize,
}

fn has(list: &str, word: &[u8]) -> bool {
    list.split(' ').any(|listed| listed.as_bytes() == word)
}

fn listed(word: &[u8]) -> Option<Kind> {
    LISTS.iter().find(|(_, list)| has(list, word)).map(|&(kind, _)| kind)
}

fn is_of_module(word: &[u8]) -> bool {
    let Some(dot) = memchr::memchr(b'.', word) else { return false };
    let is_letter = |byte: &u8| byte.is_ascii_uppercase() || *byte == b'_';
    has(MODULES, &word[..dot]) && word.len() > dot + 1 && word[dot + 1..].iter().all(is_letter)
}

/// Returns whether a word in capitals is a command.
pub fn is_command(word: &[u8]) -> bool {
    listed(word).is_some() || is_of_module(word)
}

impl Commands {
    /// Finds a command by its word in capitals, which the client may have sent in small letters.
    pub fn find(&mut self, word: &[u8], was_in_capitals: bool) -> Command {
        if let Some(command) = self.seen.get(word) {
            return command.clone();
        }
        if let Some(kind) = listed(word) {
            return self.add(word, kind);
        }
        // A command can be renamed to a secret.
        let is_word = was_in_capitals
            && word.len() <= 20
            && word.iter().all(|&byte| byte.is_ascii_uppercase() || byte == b'.')
            && word.first().is_some_and(u8::is_ascii_uppercase)
            && crate::names::is_plain_word(word);
        if (is_word || is_of_module(word)) && self.unlisted < MAX_UNLISTED {
            self.unlisted += 1;
            return self.add(word, Kind::Plain);
        }
        self.seen
            .get(OTHER.as_bytes())
            .cloned()
            .unwrap_or_else(|| self.add(OTHER.as_bytes(), Kind::Plain))
    }

    /// Finds a container's subcommand. One that is not listed is left out of the name.
    pub fn find_within(&mut self, container: &Name, word: &[u8]) -> Command {
        let mut buffer = [b' '; 2 * MAX_WORD + 1];
        let words = &mut buffer[..container.len() + 1 + word.len()];
        words[..container.len()].copy_from_slice(container.as_bytes());
        words[container.len() + 1..].copy_from_slice(word);
        match (self.seen.get(&*words), &*words) {
            (Some(command), _) => command.clone(),
            (_, b"CLIENT REPLY") => self.add(words, Kind::Reply),
            (_, b"REPLCONF ACK") => self.add(words, Kind::Replication),
            _ if has(SUBCOMMANDS, word) => self.add(words, Kind::Plain),
            _ => Command { name: container.clone(), kind: Kind::Plain },
        }
    }

    fn add(&mut self, word: &[u8], kind: Kind) -> Command {
        let command = Command { name: String::from_utf8_lossy(word).into(), kind };
        self.seen.insert(word.into(), command.clone());
        command
    }
}
