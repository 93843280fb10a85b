# Run `sqlc generate` here after changing a table or a query.
version: "2"
sql:
  - engine: postgresql
    schema: orders/schema.sql
    queries: orders/queries.sql
    gen: { go: { package: db, out: orders/db, sql_package: pgx/v5, omit_sqlc_version: true, query_parameter_limit: 3 } }
  - engine: postgresql
    schema: stock/schema.sql
    queries: stock/queries.sql
    gen: { go: { package: db, out: stock/db, sql_package: pgx/v5, omit_sqlc_version: true, query_parameter_limit: 3 } }
  - engine: postgresql
    schema: payments/schema.sql
    queries: payments/queries.sql
    gen: { go: { package: db, out: payments/db, sql_package: pgx/v5, omit_sqlc_version: true, query_parameter_limit: 3 } }
