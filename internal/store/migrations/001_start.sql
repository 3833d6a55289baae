-- Written for SQLite, whose indexes end in the key by themselves; dialect.go turns it into PostgreSQL's.
-- Times are microseconds since 1970; 0 means never.

-- The one row that every commit locks.
CREATE TABLE head (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    seq      BIGINT NOT NULL,
    time     BIGINT NOT NULL,
    policy   BIGINT NOT NULL,
    roots    BIGINT NOT NULL,
    standing BIGINT NOT NULL,
    pruned   BIGINT NOT NULL,
    epoch    BIGINT NOT NULL,
    edge     BLOB -- the right edge of the tree
);
INSERT INTO head VALUES (1, 0, 0, 0, 0, 0, 0, 0, NULL);

-- The JSON in "record" is the record. The other columns copy fields of it, to find it by.
CREATE TABLE ledger (
    seq         INTEGER PRIMARY KEY,
    time        BIGINT NOT NULL,
    outcome     TEXT NOT NULL,
    agent       TEXT,
    session     TEXT,
    destination TEXT,
    serial      TEXT,
    mention     BIGINT NOT NULL, -- 0 in the record of a certificate's making, and otherwise seq
    expires_at  BIGINT NOT NULL,
    record      TEXT NOT NULL
);
CREATE UNIQUE INDEX ledger_serial ON ledger (serial, mention) WHERE serial IS NOT NULL;
CREATE INDEX ledger_agent ON ledger (agent /*pg , seq*/) WHERE agent IS NOT NULL;
CREATE INDEX ledger_session ON ledger (session /*pg , seq*/) WHERE session IS NOT NULL;
CREATE INDEX ledger_destination ON ledger (destination /*pg , seq*/) WHERE destination IS NOT NULL;
-- Nearly every record is "issued", so only the others need finding.
CREATE INDEX ledger_outcome ON ledger (outcome /*pg , seq*/) WHERE outcome <> 'issued';

-- The Merkle tree over the records, in the order of tlog's stored hashes. A row
-- has those that one commit added, from the index in "start" on.
CREATE TABLE tree (
    start  INTEGER PRIMARY KEY,
    hashes BLOB NOT NULL
);

CREATE TABLE checkpoints (
    size INTEGER PRIMARY KEY,
    note TEXT NOT NULL
);

CREATE TABLE seal (
    id          INTEGER PRIMARY KEY CHECK (id = 1),
    key_name    TEXT NOT NULL,
    key_version BIGINT NOT NULL,
    public_key  BLOB NOT NULL,
    secret      BLOB NOT NULL
);

CREATE TABLE policies (
    version BIGINT PRIMARY KEY,
    source  BLOB NOT NULL,
    files   TEXT NOT NULL -- JSON: the certificates that the source names
);

CREATE TABLE authorities (
    id          TEXT PRIMARY KEY,
    purpose     TEXT NOT NULL,
    destination TEXT NOT NULL,
    kind        TEXT NOT NULL,
    removed     BOOLEAN NOT NULL,
    driven      BOOLEAN NOT NULL,
    stamp       TEXT NOT NULL -- new with each change
);
CREATE UNIQUE INDEX authorities_one_each ON authorities (purpose, destination) WHERE NOT removed;

CREATE TABLE generations (
    authority   TEXT NOT NULL REFERENCES authorities,
    number      BIGINT NOT NULL,
    state       TEXT NOT NULL,
    since       BIGINT NOT NULL,
    created_at  BIGINT NOT NULL,
    key_name    TEXT NOT NULL,
    key_version BIGINT NOT NULL,
    public_key  BLOB NOT NULL,
    certificate BLOB,
    known_at    BIGINT NOT NULL,
    last_expiry BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (authority, number)
);
CREATE UNIQUE INDEX generations_one_active ON generations (authority) WHERE state = 'active';

CREATE TABLE sessions (
    seq              INTEGER PRIMARY KEY,
    id               TEXT NOT NULL UNIQUE,
    agent            TEXT NOT NULL,
    anchors          TEXT NOT NULL,
    started_by       TEXT NOT NULL,
    starter          TEXT NOT NULL,
    started_at       BIGINT NOT NULL,
    expires_at       BIGINT NOT NULL,
    ended_at         BIGINT NOT NULL,
    token_hash       TEXT NOT NULL UNIQUE,
    token_expires_at BIGINT NOT NULL,
    token_spent      BOOLEAN NOT NULL,
    caller_key       TEXT UNIQUE,
    environment      TEXT NOT NULL,
    platform_session TEXT NOT NULL
);
CREATE INDEX sessions_agent ON sessions (agent /*pg , seq*/);
CREATE INDEX sessions_expires_at ON sessions (expires_at);

CREATE TABLE trails (
    session     BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    destination TEXT NOT NULL,
    rule        TEXT NOT NULL,
    count       BIGINT NOT NULL,
    last_at     BIGINT NOT NULL,
    valid_until BIGINT NOT NULL,
    PRIMARY KEY (session, destination, rule)
) WITHOUT ROWID;

CREATE TABLE pins (
    session BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    name    TEXT NOT NULL,
    value   TEXT NOT NULL,
    PRIMARY KEY (session, name)
);

-- What requests that spent a quota or an approval were given, in case the reply was lost. A JWT's has no signature.
CREATE TABLE receipts (
    id         TEXT PRIMARY KEY,
    credential TEXT NOT NULL,
    keep_until BIGINT NOT NULL
);
CREATE INDEX receipts_keep_until ON receipts (keep_until);

CREATE TABLE approvals (
    seq          INTEGER PRIMARY KEY,
    id           TEXT NOT NULL UNIQUE,
    session      TEXT NOT NULL,
    agent        TEXT NOT NULL,
    destination  TEXT NOT NULL,
    rule         TEXT NOT NULL,
    params       TEXT NOT NULL,
    login        TEXT NOT NULL,
    command      TEXT NOT NULL,
    approvers    TEXT NOT NULL,
    terms        TEXT NOT NULL,
    why          TEXT NOT NULL,
    state        TEXT NOT NULL,
    period       BOOLEAN NOT NULL,
    decided_by   TEXT NOT NULL,
    requested_at BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    announced    BOOLEAN NOT NULL
);
CREATE INDEX approvals_session ON approvals (session, expires_at);
CREATE INDEX approvals_expires_at ON approvals (expires_at);

-- Platforms' sessions and workloads' runs, each of which gets one session ever.
-- The session is '' for one that ended first.
CREATE TABLE origins (
    origin     TEXT PRIMARY KEY,
    session    TEXT NOT NULL,
    keep_until BIGINT
);
CREATE INDEX origins_keep_until ON origins (keep_until) WHERE keep_until IS NOT NULL;

-- The ids of webhooks and of bearer tokens.
CREATE TABLE spent (
    scope      TEXT NOT NULL,
    id         TEXT NOT NULL,
    attempt    TEXT,
    keep_until BIGINT NOT NULL,
    PRIMARY KEY (scope, id)
);
CREATE INDEX spent_keep_until ON spent (keep_until);

CREATE TABLE guards (
    id               TEXT PRIMARY KEY,
    destination      TEXT NOT NULL,
    hosts            TEXT NOT NULL,
    added_at         BIGINT NOT NULL,
    removed          BOOLEAN NOT NULL,
    token_hash       TEXT NOT NULL UNIQUE,
    token_expires_at BIGINT NOT NULL,
    caller_key       TEXT UNIQUE,
    report           TEXT NOT NULL
);
CREATE INDEX guards_destination ON guards (destination);

-- Agents and destinations that are revoked until that is lifted.
CREATE TABLE blocks (
    scope TEXT NOT NULL,
    name  TEXT NOT NULL,
    PRIMARY KEY (scope, name)
);

-- Certificates that guards must refuse. Seq is that of the revocation's record.
CREATE TABLE revoked (
    serial      TEXT PRIMARY KEY,
    destination TEXT NOT NULL,
    session     TEXT NOT NULL,
    seq         BIGINT NOT NULL,
    expires_at  BIGINT NOT NULL,
    keep_until  BIGINT NOT NULL
);
CREATE INDEX revoked_session ON revoked (session);
CREATE INDEX revoked_destination ON revoked (destination, seq);
CREATE INDEX revoked_seq ON revoked (seq);
CREATE INDEX revoked_keep_until ON revoked (keep_until);

-- SSH commands that are running under a guard.
CREATE TABLE commands (
    id          INTEGER PRIMARY KEY,
    serial      TEXT NOT NULL,
    destination TEXT NOT NULL,
    agent       TEXT NOT NULL,
    session     TEXT NOT NULL,
    keep_until  BIGINT NOT NULL
);
CREATE INDEX commands_serial ON commands (serial);
CREATE INDEX commands_session ON commands (session);
