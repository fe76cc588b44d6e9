//! The words that decide which of a statement's other words are values.

use crate::wire::upper;

/// How the words of a statement are treated.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// All are names from the schema.
    Query,
    /// The same, until one shows that an account or a setting follows.
    Utility,
    /// They name a setting, until its value begins.
    Setting,
    /// They name a cursor or a statement, until its query begins.
    Declaration,
    /// All but keywords are values: accounts, passwords, savepoints, cursors and channels.
    Values,
}

/// Returns the mode of a statement that begins with this word, if one can.
pub fn verb(word: &[u8]) -> Option<Mode> {
    Some(match upper(word, &mut [0; 24]) {
        b"SELECT" | b"INSERT" | b"UPDATE" | b"DELETE" | b"WITH" | b"MERGE" | b"REPLACE"
        | b"UPSERT" | b"VALUES" | b"TABLE" | b"CALL" | b"EXPLAIN" | b"DO" | b"BEGIN" | b"END"
        | b"COMMIT" | b"ABORT" | b"COPY" | b"LOCK" | b"UNLOCK" | b"TRUNCATE" => Mode::Query,
        b"CREATE" | b"ALTER" | b"DROP" | b"RENAME" | b"COMMENT" | b"SHOW" | b"DESCRIBE"
        | b"DESC" | b"START" | b"STOP" | b"VACUUM" | b"ANALYZE" | b"ANALYSE" | b"REINDEX"
        | b"CLUSTER" | b"REFRESH" | b"CHECKPOINT" | b"DISCARD" | b"RESET" | b"LOAD" | b"FLUSH"
        | b"OPTIMIZE" | b"REPAIR" | b"CHECK" | b"CHECKSUM" | b"HANDLER" | b"PURGE" | b"INSTALL"
        | b"UNINSTALL" | b"IMPORT" | b"SECURITY" | b"BACKUP" | b"BINLOG" | b"HELP"
        | b"SHUTDOWN" | b"SIGNAL" | b"GET" => Mode::Utility,
        b"SET" => Mode::Setting,
        b"DECLARE" | b"PREPARE" => Mode::Declaration,
        b"SAVEPOINT"
        | b"RELEASE"
        | b"ROLLBACK"
        | b"FETCH"
        | b"MOVE"
        | b"CLOSE"
        | b"DEALLOCATE"
        | b"EXECUTE"
        | b"LISTEN"
        | b"UNLISTEN"
        | b"NOTIFY"
        | b"XA"
        | b"USE"
        | b"KILL"
        | b"GRANT"
        | b"REVOKE"
        | b"REASSIGN"
        | b"CHANGE"
        | b"CLONE"
        | b"IDENTIFY_SYSTEM"
        | b"BASE_BACKUP"
        | b"START_REPLICATION"
        | b"CREATE_REPLICATION_SLOT"
        | b"DROP_REPLICATION_SLOT"
        | b"READ_REPLICATION_SLOT"
        | b"TIMELINE_HISTORY" => Mode::Values,
        _ => return None,
    })
}

impl Mode {
    pub fn after(self, word: &[u8]) -> Self {
        if matches!(self, Self::Query | Self::Values) {
            return self;
        }
        match (self, upper(word, &mut [0; 16])) {
            (Self::Declaration, b"FOR" | b"AS") => Self::Query,
            (Self::Declaration, _) => self,
            (_, b"USER" | b"ROLE" | b"GROUP" | b"PASSWORD" | b"IDENTIFIED" | b"AUTHORIZATION")
            | (_, b"OWNER" | b"DEFINER" | b"GRANTS" | b"OPTIONS" | b"CONNECTION")
            | (Self::Setting, b"TO" | b"FOR") => Self::Values,
            (_, b"SET") => Self::Setting,
            _ => self,
        }
    }

    pub fn hides_words(self) -> bool {
        matches!(self, Self::Declaration | Self::Values)
    }
}

/// Returns whether a word is kept even where words are values.
pub fn is_keyword(word: &[u8]) -> bool {
    const KEYWORDS: &str = "SAVEPOINT TO ALL FROM IN FORWARD BACKWARD NEXT PRIOR FIRST LAST ABSOLUTE \
        RELATIVE CURSOR NO SCROLL BINARY WITH WITHOUT HOLD FOR AS PREPARE PREPARED TRANSACTION WORK \
        AND CHAIN USING ON OFF DEFAULT TRUE FALSE NULL USER ROLE PASSWORD ENCRYPTED IDENTIFIED BY IF \
        NOT EXISTS LOGIN PRIVILEGES SELECT INSERT UPDATE DELETE TABLE START END COMMIT ROLLBACK \
        QUERY MASTER REPLICATION SOURCE SLOT LOGICAL PHYSICAL IMMEDIATE SET";
    KEYWORDS.split(' ').any(|keyword| keyword.as_bytes().eq_ignore_ascii_case(word))
}

/// Returns whether a sign after this word belongs to the number that follows.
pub fn precedes_value(word: &[u8]) -> bool {
    matches!(
        upper(word, &mut [0; 8]),
        b"SELECT" | b"AND" | b"OR" | b"BETWEEN" | b"WHEN" | b"THEN" | b"ELSE" | b"LIMIT" | b"TO"
    )
}
