package catalog

import (
	"slices"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/store/session"
)

// These ask by oid, which needs no right to the schema.
const (
	entrySQL = `
SELECT has_schema_privilege(r.oid, n.oid, 'USAGE') AND NOT EXISTS (
    SELECT FROM pg_proc p WHERE p.pronamespace = n.oid AND NOT has_function_privilege(r.oid, p.oid, 'EXECUTE'))
FROM pg_roles r, pg_namespace n WHERE r.rolname = $1 AND n.nspname = $2`

	lackingSQL = `
SELECT p.tab AS "table", p.priv AS "right", p.col AS "column"
FROM unnest($3::text[], $4::text[], $5::text[]) p (tab, priv, col)
    JOIN pg_class c ON c.relname = p.tab AND c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $2)
    LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = p.col -- an older schema may lack it
WHERE NOT CASE p.col WHEN '' THEN has_table_privilege($1::name, c.oid, p.priv) ELSE has_column_privilege($1::name, c.oid, a.attnum, p.priv) END`
)

// MayEnter reports whether a role has what [grants.Entry] gives. It returns nil if there is no such role.
func MayEnter(tx *session.Tx, role string) (*bool, error) {
	return session.Optional[bool](tx, entrySQL, role, tx.Schema.String())
}

// Lacking returns those of needed that a role does not have, in their order.
func Lacking(tx *session.Tx, role string, needed []grants.Privilege) ([]grants.Privilege, error) {
	var tables, rights, columns pq.StringArray
	for _, p := range needed {
		tables, rights, columns = append(tables, p.Table), append(rights, p.Right), append(columns, p.Column)
	}
	lacking, err := session.All[grants.Privilege](tx, lackingSQL, role, tx.Schema.String(), tables, rights, columns)
	return slices.DeleteFunc(slices.Clone(needed), func(p grants.Privilege) bool { return !slices.Contains(lacking, p) }), err
}

const readsAllSQL = `SELECT has_table_privilege('postroom.parked', 'SELECT') AND has_table_privilege('postroom.operation', 'SELECT')
    AND has_table_privilege('postroom.alert', 'SELECT')`

// ReadsAll reports whether the connected role may read more than the relay's tables.
func ReadsAll(tx *session.Tx) (bool, error) { return session.One[bool](tx, readsAllSQL) }
