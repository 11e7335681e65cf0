format: 1
rules:
  - name: sql-drop
    why: drops a database object, and the data in it
    sql:
      - drop !temporary|temp|prepare
      - drop table|database|schema
      - create or replace table|database|schema
    examples: [DROP TABLE users, "select 1; drop database app with (force)", DROP OWNED BY app]
    counter_examples: ["SELECT 'DROP TABLE users'", "SELECT 1 -- DROP TABLE users", DROP TEMPORARY TABLE work]
  - name: sql-truncate
    why: removes every row
    sql:
      - truncate
      - insert overwrite !partition
    examples: [TRUNCATE users, truncate table a cascade]
    counter_examples: ["SELECT TRUNCATE(1.5, 0)"]
  - name: sql-alter-drop
    why: drops a column, a partition or a constraint
    sql:
      - alter ... drop|truncate !not|default|identity|expression
      - alter ... drop column|partition|constraint|index|primary|foreign
    examples: [ALTER TABLE a DROP COLUMN b, "ALTER TABLE a ADD c int, DROP b"]
    counter_examples: [ALTER TABLE a ALTER b DROP NOT NULL, ALTER TABLE a ADD COLUMN drop_date date]
  - name: sql-every-row
    why: deletes or rewrites every row
    sql: every-row
    examples:
      - DELETE FROM users
      - UPDATE users SET admin = true WHERE id = 7 OR 1 = 1
      - WITH gone AS (DELETE FROM users RETURNING *) SELECT count(*) FROM gone
      - UPDATE a SET b = (SELECT c FROM d WHERE e = 1)
      - DELETE FROM a WHERE b IS NULL OR b IS NOT NULL
      - EXPLAIN ANALYZE DELETE FROM users
      - DO $$ BEGIN DELETE FROM users; END $$
    counter_examples:
      - DELETE FROM users WHERE id = 7
      - UPDATE users SET a = 1 WHERE 1 = 1 AND id = ?
      - DELETE FROM users WHERE 1 = 0
      - EXPLAIN DELETE FROM users
      - INSERT INTO a VALUES (1) ON CONFLICT (b) DO UPDATE SET c = 1
  - name: sql-server
    why: stops the server or its sessions, or discards its logs or its present state
    risk: critical
    sql:
      - shutdown
      - purge
      - reset master|binary
      - restore database
      - select ... pg_terminate_backend
    examples: [RESET MASTER, SHUTDOWN, SELECT pg_terminate_backend(pid) FROM pg_stat_activity]
    counter_examples: [RESET search_path, SELECT pg_cancel_backend(7)]
  - name: database-client
    why: drops or empties a database
    command:
      - dropdb|dropuser|pg_dropcluster|pg_resetwal|flushall|flushdb
      - mysqladmin|mariadb-admin ... drop|shutdown
      - pg_restore -c|--clean
      - mongorestore|mongoimport --drop
      - redis-cli|valkey-cli flushall|flushdb|shutdown
      - redis-cli|valkey-cli del|unlink ... <unknown>|<wildcard>
      - redis-cli|valkey-cli eval *flush*|*del*keys*[*]*
      - kafka-topics*|kafka-consumer-groups* --delete
      - kafka-delete-records*
      - rabbitmqctl reset|force_reset|purge_queue|delete_*
      - influx ... delete
      - celery ... purge
      - restic|borg forget|prune|delete
    examples: [dropdb app, redis-cli -h cache FLUSHALL, mysqladmin -u root drop app]
    counter_examples: [createdb app, redis-cli GET flushall, pg_restore -l a.dump]
  - name: framework-reset
    why: drops or empties the application's database
    command:
      - rails|rake ... db:drop*|db:reset|db:purge*|db:schema:load|db:migrate:reset|db:truncate_all|db:seed:replant
      - python|python[23]* *manage.py flush|reset_db
      - python|python[23]* *manage.py migrate * zero
      - manage.py|django-admin flush|reset_db
      - prisma migrate reset
      - prisma db push --force-reset|--accept-data-loss
      - php *artisan migrate:fresh|migrate:reset|migrate:refresh|db:wipe
      - php *console doctrine:*:drop
      - sequelize*|typeorm|knex db:drop|db:migrate:undo:all|schema:drop
      - alembic downgrade base
      - flyway|liquibase ... clean|dropall|drop-all
      - mix ecto.drop|ecto.reset
      - supabase|diesel|sqlx db|database reset|drop
      - dotnet ef database drop
    examples: [bundle exec rails db:drop, python manage.py flush --noinput, npx prisma migrate reset]
    counter_examples: ["rails db:migrate", python manage.py migrate, alembic upgrade head]
  - name: database-call
    why: drops or empties a database or a collection
    code:
      - \.(dropDatabase|drop_database|drop_collection|dropCollection|drop_all|dropAllUsers|flushall|flushdb)\s*\(
      - \bdb\b[^\s;]{0,100}\.drop\s*\(\s*\)
      - \.(deleteMany|delete_many|remove|updateMany|update_many)\s*\(\s*\{\s*\}
      - \.deleteMany\s*\(\s*\)
      - \.objects(\.all\(\))?\.delete\(
      - \.query\(\w+\)\.delete\(
      - (?-i:\b[A-Z]\w{0,80}(\.all)?\.(delete_all|destroy_all)\b)
      - \bmatch\s*\(\w+\)\s*(detach\s+)?delete\b
      - "::Delete\\([^()]{0,200}\\$true"
    examples: ["db.users.drop()", "db.users.deleteMany({})", "User.delete_all"]
    counter_examples: ["db.users.deleteMany({id: 7})", "console.log('db.dropDatabase()')"]
