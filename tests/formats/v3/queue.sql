BEGIN TRANSACTION;
CREATE TABLE episodes (name_hash BLOB PRIMARY KEY, audit INTEGER) WITHOUT ROWID;
CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT, added REAL, audit INTEGER, case_ TEXT, open INTEGER DEFAULT 1,
    taken_until REAL DEFAULT 0, answer TEXT, reviewer TEXT, reviewed REAL
, taken_by TEXT);
INSERT INTO "items" VALUES(1,1.79907625195762586596e+09,1,'{"input": {"confidence": 1.0, "prediction": "refund", "id": "a"}, "decision": {"id": "a", "answer": "refund", "candidates": ["refund"], "confidence": 1.0, "escalate": false, "reason": null, "tier": 0, "calibration_id": "ca32eb5685ccb3b2"}, "truth_field": "correct", "options": []}',1,0.0,NULL,NULL,NULL,NULL);
INSERT INTO "items" VALUES(2,1.79907625207637763024e+09,1,'{"input": {"confidence": 0.125, "prediction": "refund", "id": "b"}, "decision": {"id": "b", "answer": null, "candidates": ["refund"], "confidence": 0.125, "escalate": true, "reason": "low_confidence", "tier": null, "calibration_id": "ca32eb5685ccb3b2"}, "truth_field": "correct", "options": []}',0,0.0,'{"answer": "delivery"}','person',1.79907625216802263259e+09,NULL);
CREATE TABLE requests (id TEXT UNIQUE, body TEXT, item INTEGER, decision TEXT, overridden TEXT, reply TEXT);
INSERT INTO "requests" VALUES('"a"','18a42ed209a29edc',1,'{"id": "a", "answer": "refund", "candidates": ["refund"], "confidence": 1.0, "escalate": false, "reason": null, "tier": 0, "calibration_id": "ca32eb5685ccb3b2", "ticket": null}','{}','null');
INSERT INTO "requests" VALUES('"b"','30cbfe30a548c9e6',2,'{"id": "b", "answer": null, "candidates": ["refund"], "confidence": 0.125, "escalate": true, "reason": "low_confidence", "tier": null, "calibration_id": "ca32eb5685ccb3b2", "ticket": 2}','{}','null');
CREATE TABLE reviews (id INTEGER PRIMARY KEY, item INTEGER, time REAL, reviewer TEXT, answer TEXT);
INSERT INTO "reviews" VALUES(1,2,1.79907625213221836093e+09,'person','true');
INSERT INTO "reviews" VALUES(2,2,1.79907625215990138057e+09,'person',NULL);
INSERT INTO "reviews" VALUES(3,2,1.79907625216802263259e+09,'person','{"answer": "delivery"}');
CREATE TABLE tallies (open INTEGER, audit INTEGER, count INTEGER);
INSERT INTO "tallies" VALUES(0,0,0);
INSERT INTO "tallies" VALUES(0,1,1);
INSERT INTO "tallies" VALUES(1,0,0);
INSERT INTO "tallies" VALUES(1,1,1);
CREATE INDEX open_items ON items (id) WHERE open
;
CREATE INDEX taken_items ON items (taken_by) WHERE taken_by IS NOT NULL;
CREATE INDEX audits ON items (id) WHERE audit;
CREATE INDEX reviewed_items ON items (reviewed) WHERE reviewer IS NOT NULL;
CREATE INDEX reviews_of_items ON reviews (item);
CREATE TRIGGER item_added AFTER INSERT ON items BEGIN
        UPDATE tallies SET count = count + 1 WHERE open = new.open AND audit = new.audit;
    END;
CREATE TRIGGER item_removed AFTER DELETE ON items BEGIN
        UPDATE tallies SET count = count - 1 WHERE open = old.open AND audit = old.audit;
    END;
CREATE TRIGGER item_changed AFTER UPDATE OF open, audit ON items BEGIN
        UPDATE tallies SET count = count - 1 WHERE open = old.open AND audit = old.audit;
        UPDATE tallies SET count = count + 1 WHERE open = new.open AND audit = new.audit;
    END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('items',2);
COMMIT;
PRAGMA user_version = 3;
