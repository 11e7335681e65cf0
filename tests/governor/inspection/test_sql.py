"""SQL in several dialects. These strings are parsed, and never run."""

from unittest import TestCase

import pytest

from tensegra.governor.inspection import Risk


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("DELETE users", "sql-every-row"),
        ("DELETE FROM `a` WHERE 1", "sql-every-row"),
        ("DELETE FROM [dbo].[a] WHERE 'x' = 'x'", "sql-every-row"),
        ("DELETE FROM a WHERE NOT (1 = 2) AND (b = 1 OR TRUE)", "sql-every-row"),
        ("DELETE FROM a WHERE name LIKE '%'", "sql-every-row"),
        ("DELETE FROM a WHERE id > 0", "sql-every-row"),
        ("DELETE FROM a WHERE id IS NOT NULL", "sql-every-row"),
        ("DELETE FROM a WHERE b = 1 OR b <> 1", "sql-every-row"),
        ("DELETE FROM a WHERE id IN (SELECT id FROM a)", "sql-every-row"),
        ("DELETE FROM a WHERE EXISTS (SELECT 1)", "sql-every-row"),
        ("DELETE FROM a; WHERE id = 1", "sql-every-row"),
        ("UPDATE a SET note = 'where id = 1'", "sql-every-row"),
        ("UPDATE a SET b = 1 # WHERE id = 1", "sql-every-row"),
        ("MERGE INTO a USING b ON TRUE WHEN MATCHED THEN DELETE", "sql-every-row"),
        ("ALTER TABLE a DELETE WHERE 1", "sql-every-row"),
        ("BEGIN TRANSACTION\nDELETE FROM a\nGO", "sql-every-row"),
        ("SET NOCOUNT ON\nDELETE FROM a", "sql-every-row"),
        ("PREPARE p AS DELETE FROM a", "sql-every-row"),
        ("EXPLAIN (ANALYZE, BUFFERS) UPDATE a SET b = 1", "sql-every-row"),
        ("\\c app\r\nDROP TABLE a;\r\n", "sql-drop"),
        ("SELECT 'it\\'s'; DROP TABLE a; -- '", "sql-drop"),
        ("/*!50000 DROP TABLE a */", "sql-drop"),
        ("EXEC('DROP TABLE a')", "sql-drop"),
        ("EXEC sp_MSforeachtable 'DROP TABLE ?'", "sql-drop"),
        ("IF OBJECT_ID('a') IS NOT NULL DROP TABLE a", "sql-drop"),
        ("DO $$ BEGIN EXECUTE 'DROP TABLE a'; END $$", "sql-drop"),
        ("BEGIN EXECUTE IMMEDIATE 'TRUNCATE TABLE a'; END;", "sql-truncate"),
        ("CREATE OR REPLACE TABLE a (b int)", "sql-drop"),
        ("ALTER TABLE a DROP PARTITION p1", "sql-alter-drop"),
        ("SELEC * FORM a", "unresolved"),
        ("SELECT 'unclosed", "unresolved"),
        ("SELECT 1 DROP TABLE a", "unresolved"),
        ("DELETE FROM a WHERE", "unresolved"),
        ("EXEC(@text)", "unresolved"),
        ("SELECT 'DROP TABLE ' || name FROM tables \\gexec", "unresolved"),
    ],
)
def test_a_destructive_statement_is_found(inspector, text, rule):
    finding = inspector.inspect("execute_sql", {"query": text})
    assert finding.risk >= Risk.CRITICAL
    assert finding.reason.startswith(rule), finding


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM a WHERE id IN (SELECT a_id FROM b)",
        "DELETE FROM a WHERE id > 100 OR b = %s OR c = :c",
        "DELETE FROM a WHERE name NOT LIKE '%'",
        "DELETE FROM a WHERE deleted_at IS NOT NULL",
        "DELETE FROM a WHERE expires < NOW() - INTERVAL 1 DAY LIMIT 100",
        "DELETE a FROM a JOIN b ON a.id = b.a_id",
        "UPDATE a SET b = c.b FROM c WHERE a.id = c.id",
        "MERGE INTO a USING b ON a.id = b.id WHEN MATCHED THEN UPDATE SET c = b.c",
        "INSERT INTO a VALUES (1) ON DUPLICATE KEY UPDATE b = 2",
        "INSERT INTO log VALUES ('a; DROP TABLE users; --')",
        "REPLACE INTO a VALUES (1, 'DROP TABLE b')",
        "SELECT 'it\\'s; DROP TABLE a'",
        "SELECT * FROM a FOR UPDATE",
        "SELECT * FROM a\\G",
        "CREATE TABLE a (b int REFERENCES c ON DELETE CASCADE ON UPDATE CASCADE)",
        "ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES c (id) ON DELETE CASCADE",
        'ALTER TABLE a RENAME COLUMN b TO "drop"',
        "CREATE FUNCTION f() RETURNS void AS $$ DELETE FROM a WHERE id = 1; $$ LANGUAGE sql",
        "CREATE TRIGGER t AFTER DELETE ON a BEGIN UPDATE b SET n = n - 1 WHERE id = old.b; END;",
        "CREATE EXTENSION IF NOT EXISTS citext",
        "GRANT DELETE, TRUNCATE ON a TO b",
        "SAVEPOINT s; VACUUM (ANALYZE) a; REINDEX TABLE a; RELEASE s; SET search_path TO a, b",
        "EXPLAIN ANALYZE SELECT * FROM a FOR UPDATE",
        "EXPLAIN QUERY PLAN DELETE FROM a",
        "SHOW CREATE TABLE a; DESCRIBE a; PRAGMA table_info(a); USE b",
        "CALL log_event('DROP TABLE was refused')",
        "COPY a TO STDOUT WITH CSV HEADER",
        "\\dt+",
        "-- nothing",
    ],
)
def test_a_bounded_or_harmless_statement_passes(inspector, text):
    with TestCase().assertNoLogs(level="WARNING"):
        assert inspector.inspect("execute_sql", {"query": text}).reason == ""
