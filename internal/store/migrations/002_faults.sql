-- The ledger's earlier keys, by which old checkpoints verify. Each signed up to last_size records.
CREATE TABLE retired_ledger_keys (
    name       TEXT PRIMARY KEY,
    public_key BLOB NOT NULL,
    last_size  BIGINT NOT NULL
);
