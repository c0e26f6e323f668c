BEGIN TRANSACTION;
CREATE TABLE episodes (name_hash BLOB PRIMARY KEY, audit INTEGER) WITHOUT ROWID
;
INSERT INTO "episodes" VALUES(X'AC8D8342BBB2362D13F0A559A3621BB4',1);
CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT, added REAL, audit INTEGER, case_ TEXT, open INTEGER DEFAULT 1,
    taken_until REAL DEFAULT 0, answer TEXT, reviewer TEXT, reviewed REAL
);
INSERT INTO "items" VALUES(1,1.79890229386232256892e+09,1,'{"input": {"confidence": 1.0, "id": 1, "prediction": "x", "episode": "a", "step": 0}, "decision": {"id": 1, "answer": "x", "candidates": ["x"], "confidence": 1.0, "escalate": false, "reason": null, "tier": 0, "calibration_id": "ca32eb5685ccb3b2"}, "truth_field": "correct", "options": [], "whole_episode": true}',0,0.0,'true','person',1.79890229386355233196e+09);
INSERT INTO "items" VALUES(2,1.79890229386517381668e+09,1,'{"input": {"confidence": 1.0, "id": 2, "prediction": "x", "episode": "a", "step": 1}, "decision": {"id": 2, "answer": "x", "candidates": ["x"], "confidence": 1.0, "escalate": false, "reason": null, "tier": 0, "calibration_id": "ca32eb5685ccb3b2"}, "truth_field": "correct", "options": [], "whole_episode": true}',0,0.0,'true','person',1.79890229386619544026e+09);
CREATE INDEX open_items ON items (id) WHERE open;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('items',2);
COMMIT;
PRAGMA user_version = 2;
