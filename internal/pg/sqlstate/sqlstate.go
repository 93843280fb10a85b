// Package sqlstate reads PostgreSQL's error codes without linking a driver.
package sqlstate

import "errors"

// An Error is the server's answer, as lib/pq and pgx both give it.
type Error interface {
	error
	SQLState() string
}

// Of returns the SQLSTATE in err's chain, or "".
func Of(err error) string {
	if e, ok := errors.AsType[Error](err); ok {
		return e.SQLState()
	}
	return ""
}

// Unmigrated reports whether err is that of a missing schema, table, column or function.
func Unmigrated(err error) bool {
	state := Of(err)
	return state == "3F000" || state == "42P01" || state == "42703" || state == "42883"
}
