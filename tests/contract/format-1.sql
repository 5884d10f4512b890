-- An embedded log of format 1. Every later build must open it, so this file never changes.
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1131701096;
PRAGMA user_version = 1;
CREATE TABLE settings (topic TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (topic, key)) WITHOUT ROWID;
CREATE TABLE partitions (
    topic TEXT, partition INTEGER, start INTEGER NOT NULL, end INTEGER NOT NULL, bytes INTEGER NOT NULL,
    PRIMARY KEY (topic, partition)) WITHOUT ROWID;
CREATE TABLE blocks (
    topic TEXT NOT NULL, partition INTEGER NOT NULL, start INTEGER NOT NULL, end INTEGER NOT NULL,
    appended_at INTEGER NOT NULL, latest_timestamp INTEGER NOT NULL, checksum INTEGER NOT NULL,
    only_key BLOB, records BLOB NOT NULL, UNIQUE (topic, partition, end));
CREATE INDEX blocks_by_key ON blocks (topic, only_key, appended_at) WHERE only_key IS NOT NULL;
CREATE TABLE offsets (
    consumer_group TEXT, topic TEXT, partition INTEGER, next INTEGER NOT NULL,
    PRIMARY KEY (consumer_group, topic, partition)) WITHOUT ROWID;
INSERT INTO settings VALUES ('t', 'max.message.bytes', '5000');
INSERT INTO partitions VALUES ('t', 0, 0, 2, 15);
INSERT INTO blocks VALUES ('t', 0, 0, 2, 1798900000000, 5, 2315912888, NULL, X'0a01016b0101760101680000000000');
INSERT INTO offsets VALUES ('g', 't', 0, 1);
