-- Times are microseconds since 1970; 0 means never.

-- The one row that every commit locks.
CREATE TABLE head (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    seq      BIGINT NOT NULL,
    time     BIGINT NOT NULL,
    policy   BIGINT NOT NULL,
    roots    BIGINT NOT NULL,
    standing BIGINT NOT NULL
);
INSERT INTO head VALUES (1, 0, 0, 0, 0, 0);

-- The JSON in "record" is the record. The other columns copy fields of it, to find it by.
CREATE TABLE ledger (
    seq         INTEGER PRIMARY KEY,
    time        BIGINT NOT NULL,
    outcome     TEXT NOT NULL,
    agent       TEXT,
    session     TEXT,
    destination TEXT,
    serial      TEXT,
    record      TEXT NOT NULL
);
CREATE UNIQUE INDEX ledger_serial ON ledger (serial) WHERE serial IS NOT NULL;
CREATE INDEX ledger_agent ON ledger (agent) WHERE agent IS NOT NULL;
CREATE INDEX ledger_session ON ledger (session) WHERE session IS NOT NULL;
CREATE INDEX ledger_destination ON ledger (destination) WHERE destination IS NOT NULL;
-- Nearly every record is "issued", so only the others need finding.
CREATE INDEX ledger_outcome ON ledger (outcome) WHERE outcome <> 'issued';

CREATE TABLE policies (
    version BIGINT PRIMARY KEY,
    source  BLOB NOT NULL
);

CREATE TABLE authorities (
    id          TEXT PRIMARY KEY,
    purpose     TEXT NOT NULL,
    destination TEXT NOT NULL,
    kind        TEXT NOT NULL,
    removed     BOOLEAN NOT NULL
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
    PRIMARY KEY (authority, number)
);
CREATE UNIQUE INDEX generations_one_active ON generations (authority) WHERE state = 'active';

CREATE TABLE sessions (
    seq              INTEGER PRIMARY KEY,
    id               TEXT NOT NULL UNIQUE,
    agent            TEXT NOT NULL,
    anchors          TEXT NOT NULL,
    started_by       TEXT NOT NULL,
    started_at       BIGINT NOT NULL,
    expires_at       BIGINT NOT NULL,
    ended_at         BIGINT NOT NULL,
    token_hash       TEXT NOT NULL UNIQUE,
    token_expires_at BIGINT NOT NULL,
    caller_key       TEXT UNIQUE
);
CREATE INDEX sessions_agent ON sessions (agent);

-- Webhook ids that were spent.
CREATE TABLE deliveries (
    environment TEXT NOT NULL,
    id          TEXT NOT NULL,
    keep_until  BIGINT NOT NULL,
    PRIMARY KEY (environment, id)
);
CREATE INDEX deliveries_keep_until ON deliveries (keep_until);
