BEGIN TRANSACTION;
CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT, added REAL, audit INTEGER, case_ TEXT, open INTEGER DEFAULT 1,
    taken_until REAL DEFAULT 0, answer TEXT, reviewer TEXT, reviewed REAL
);
INSERT INTO "items" VALUES(1,1.79888772994743466378e+09,1,'{"input": {"confidence": 1.0, "id": 1, "prediction": "x"}, "decision": {"id": 1, "answer": "x", "candidates": ["x"], "confidence": 1.0, "escalate": false, "reason": null, "tier": 0, "calibration_id": "ca32eb5685ccb3b2"}, "truth_field": "correct", "options": []}',0,0.0,'true','person',1.79888772995017743108e+09);
INSERT INTO "items" VALUES(2,1.79888772994879794124e+09,1,'{"input": {"confidence": 0.125, "id": 2, "prediction": "x"}, "decision": {"id": 2, "answer": null, "candidates": ["x"], "confidence": 0.125, "escalate": true, "reason": "low_confidence", "tier": null, "calibration_id": "ca32eb5685ccb3b2"}, "truth_field": "correct", "options": []}',1,0.0,NULL,NULL,NULL);
CREATE INDEX open_items ON items (id) WHERE open
;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('items',2);
COMMIT;
PRAGMA user_version = 1;
