# Run `sqlc generate` here after changing a query.
version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: queries.sql
    gen: { go: { package: onsql, out: onsql, omit_sqlc_version: true } }
  - engine: postgresql
    schema: schema.sql
    queries: queries.sql
    gen: { go: { package: onpgx, out: onpgx, sql_package: pgx/v5, omit_sqlc_version: true } }
