-- The ledger's earlier keys, by which old checkpoints verify. Each signed up to last_size records.
CREATE TABLE retired_ledger_keys (
    name       TEXT PRIMARY KEY,
    public_key BLOB NOT NULL,
    last_size  BIGINT NOT NULL
);

-- settled is the latest time that the clock is known to have reached, series the last number
-- given to a series of serials, and resets the count of revocations wider than one session.
ALTER TABLE head ADD COLUMN settled BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN series BIGINT NOT NULL DEFAULT 100000000000;
ALTER TABLE head ADD COLUMN resets BIGINT NOT NULL DEFAULT 0;
-- A revision was a seq and is now the standing, which must therefore pass every seq.
-- The new epoch stops a server that still runs on the first schema.
-- The lower series shows that all serials so far are random ones.
UPDATE head SET standing = standing + seq, epoch = epoch + 1, series = series - 1 WHERE seq > 0;

-- The standing at which a session last lost its certificates.
ALTER TABLE sessions ADD COLUMN revision BIGINT;
CREATE INDEX sessions_revision ON sessions (revision) WHERE revision IS NOT NULL;

-- A revoked "serial" may now be a pattern. One that covers a whole series has the session ''.
DROP INDEX revoked_destination;
DROP INDEX revoked_session;
ALTER TABLE revoked RENAME COLUMN seq TO revision;
ALTER TABLE revoked DROP COLUMN expires_at;
ALTER TABLE revoked ADD COLUMN agent TEXT NOT NULL DEFAULT '';
ALTER TABLE revoked ADD COLUMN revoked_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX revoked_destination ON revoked (destination, revision, serial);
CREATE INDEX revoked_session ON revoked (session, agent);

-- The patterns of the serials that were given out and not revoked. A series has the session ''.
-- A block is one session's part of a series, and is "nested".
CREATE TABLE serial_ranges (
    serials     TEXT PRIMARY KEY,
    agent       TEXT NOT NULL,
    session     TEXT NOT NULL,
    destination TEXT NOT NULL,
    nested      BOOLEAN NOT NULL,
    keep_until  BIGINT NOT NULL
) WITHOUT ROWID;
CREATE INDEX serial_ranges_session ON serial_ranges (session);
CREATE INDEX serial_ranges_agent ON serial_ranges (agent) WHERE NOT nested;
CREATE INDEX serial_ranges_destination ON serial_ranges (destination) WHERE NOT nested;
CREATE INDEX serial_ranges_keep_until ON serial_ranges (keep_until);

-- Earlier serials were random, so each that may still be valid is a range of its own.
-- Either the ledger's time or the clock may be ahead, so the earlier of the two counts, less 15 minutes.
INSERT INTO serial_ranges (serials, agent, session, destination, nested, keep_until)
SELECT serial, agent, session, destination, FALSE, expires_at + 300000000 FROM ledger
WHERE session IN (
    SELECT sessions.id FROM trails JOIN sessions ON sessions.seq = trails.session, head
    WHERE valid_until + 900000000 > head.time OR valid_until + 900000000 > unixepoch() * 1000000
) AND mention = 0 AND serial IS NOT NULL
AND (expires_at + 900000000 > (SELECT time FROM head) OR expires_at + 900000000 > unixepoch() * 1000000);

-- How often a session was refused in each way, with the latest such record.
CREATE TABLE refusals (
    session     BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    destination TEXT NOT NULL,
    reason      TEXT NOT NULL,
    field       TEXT NOT NULL,
    failed      TEXT NOT NULL, -- the check
    count       BIGINT NOT NULL,
    seq         BIGINT NOT NULL,
    record      TEXT NOT NULL,
    PRIMARY KEY (session, destination, reason, field, failed)
);
-- PostgreSQL reads no field of a JSON text that has an escaped NUL.
INSERT INTO refusals (session, destination, reason, field, failed, count, seq, record)
SELECT sorts.session, sorts.destination, reason, field, failed, count, latest, ledger.record FROM (
    SELECT session, destination, COALESCE(body ->> 'reason', '') AS reason,
        COALESCE(body -> 'details' ->> 'field', '') AS field, COALESCE(body -> 'details' ->> 'check', '') AS failed,
        COUNT(*) AS count, MAX(seq) AS latest
    FROM (
        SELECT sessions.seq AS session, COALESCE(ledger.destination, '') AS destination, ledger.seq AS seq,
            replace(ledger.record, '\u0000', '\u0001')/*pg ::json*/ AS body
        FROM sessions JOIN ledger ON ledger.session = sessions.id, head
        WHERE ended_at = 0 AND (sessions.expires_at > head.time OR sessions.expires_at > unixepoch() * 1000000)
        AND outcome = 'refused'
    ) AS refused GROUP BY 1, 2, 3, 4, 5
) AS sorts JOIN ledger ON ledger.seq = latest;

-- An origin is now kept for a year after its session.
UPDATE origins SET keep_until = (SELECT time FROM head) + 32140800000000 WHERE keep_until IS NULL;

-- The servers that share this database. Each counts its beat up every few seconds.
CREATE TABLE replicas (
    id       TEXT PRIMARY KEY,
    name     TEXT NOT NULL,
    beat     BIGINT NOT NULL,
    clock    BIGINT NOT NULL,
    features TEXT NOT NULL -- JSON: what it knows of the policy language
);

-- Root keys that were made for a commit that has not happened. The next root of that label takes one.
CREATE TABLE spare_keys (
    key_name    TEXT PRIMARY KEY,
    key_version BIGINT NOT NULL,
    public_key  BLOB NOT NULL,
    label       TEXT NOT NULL
);
