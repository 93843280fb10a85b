package retry

import (
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/postroom/postroom/internal/pg/sqlstate"
)

// SQL classifies an error of any PostgreSQL driver by its method SQLState() string, and
// database/sql's errors for a lost connection. Its codes begin with "sql:".
//
// It cannot know which statement failed. A caller that sent COMMIT must treat ClassOutage as an
// unknown outcome, as [Policy.Next] does for work that is not repeatable.
func SQL(err error) Verdict {
	if state := sqlstate.Of(err); isSQLState(state) {
		return Verdict{Class: classOfSQLState(state), Code: "sql:" + state}
	}
	if errors.Is(err, driver.ErrBadConn) || errors.Is(err, sql.ErrConnDone) {
		return Verdict{Class: ClassOutage, Code: "sql:connection"}
	}
	return Verdict{}
}

func isSQLState(state string) bool {
	for _, c := range []byte(state) {
		if (c < '0' || c > '9') && (c < 'A' || c > 'Z') {
			return false
		}
	}
	return len(state) == 5
}

func classOfSQLState(state string) Class {
	switch state {
	case "40001", "40P01": // serialization failure, deadlock
		return ClassContention
	case "08007", "40003": // the commit's outcome is unknown
		return ClassUnknown
	case "55P03", "57014", "25P03", "25P04":
		// Lock, statement and transaction timeouts can be one message's doing, and must not pause the rest.
		return ClassRetryable
	case "23503", "23505", "23P01":
		// Foreign key, unique and exclusion violations may be a race, or a row that has yet to arrive.
		return ClassNone
	case "25006": // read-only, as after a failover
		return ClassOutage
	}
	switch state[:2] {
	case "08", "53", "57", "58", "F0", "XX": // connection, resources, shutdown, system, configuration, corruption
		return ClassOutage
	case "0A", "28", "3D", "3F", "42": // unsupported, authentication, missing database, schema, table or privilege
		return ClassOutage
	case "22", "23", "44", "54": // data, constraints, check options, limits
		return ClassPermanent
	}
	if state == "P0001" { // RAISE EXCEPTION in the application's own function
		return ClassPermanent
	}
	return ClassNone
}
