-- A memory as version 1 wrote it. Every later release must read it: never edit this file.
CREATE TABLE actions (number INTEGER PRIMARY KEY, tenant TEXT NOT NULL, user_id TEXT NOT NULL, id TEXT NOT NULL, status TEXT NOT NULL, action TEXT NOT NULL, UNIQUE (tenant, user_id, id));
CREATE INDEX unsettled ON actions (tenant, user_id) WHERE status IN ('pending', 'unknown');
CREATE VIRTUAL TABLE search USING fts5(owner, terms, tokenize = 'porter ascii');
PRAGMA application_id = 1952869741;
PRAGMA user_version = 1;
INSERT INTO "actions" VALUES(1,'acme','ana','s/1/0','done','{"id":"s/1/0","request_id":"r","tool":"refund","effectful":true,"fingerprint":"f","time":"2030-01-31T00:00:00Z","status":"done","error":null,"arguments":"{\"cents\":500}","summary":"Refunded 5 €","effects":[{"type":"refund","resource":"A-1001","reversible":false}],"trust":"trusted"}');
INSERT INTO "actions" VALUES(2,'acme','ana','s/2/0','pending','{"id":"s/2/0","request_id":"r","tool":"wire","effectful":true,"fingerprint":"f","time":"2030-01-31T00:00:00Z","status":"pending","error":"pending_approval","arguments":"","summary":"北京的订单","effects":[],"trust":"untrusted"}');
INSERT INTO search (rowid, owner, terms) VALUES (1, '6c9f94cf450ee37e52f6678a396aea2d', 'refund cents 500 refunded 5 refund a 1001');
INSERT INTO search (rowid, owner, terms) VALUES (2, '6c9f94cf450ee37e52f6678a396aea2d', 'wire 北京 京的 的订 订单 北 京 的 订 单');
