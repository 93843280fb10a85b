package admin

import (
	"errors"
	"fmt"
	"strings"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/retry"
)

const checkBrokers = "Check that the brokers are up, and their addresses, TLS and SASL. Messages wait meanwhile, and then go on by themselves."

// Explain names the part that made a call of a's fail, and the next step.
// The finding's Check is "database", "schema", "privileges", "kafka", or "request" if no part is known to be at fault.
func (a *Admin) Explain(err error) Finding {
	f := Finding{Check: "request", Level: Fault, Text: "The request failed.", Fix: "Try again. If it stays, run `postroom doctor`.", Detail: err.Error()}
	database := "Database " + a.name
	if a.name == defaultName {
		database = "The database"
	}
	blame := func(check, what, fix string) { f.Check, f.Text, f.Fix = check, database+" "+what+".", fix }
	tx, inTx := errors.AsType[*session.Error](err)
	switch code := sqlstate.Of(err); {
	case errors.As(err, new(markedError)):
	case !inTx && strings.Contains(f.Detail, "kafkaio: "):
		f.Check, f.Text, f.Fix = "kafka", "A request to Kafka failed.", checkBrokers
	case !inTx:
	case errors.Is(err, pgschema.ErrOld):
		blame("schema", "lacks migrations", "Run `postroom migrate up`, unless the schema's name is wrong.")
	case errors.Is(err, pgschema.ErrNew):
		blame("schema", "has a later release's schema", "Upgrade this program.")
	case errors.Is(err, pgschema.ErrRenamed):
		blame("schema", "has a schema that was renamed", "`postroom doctor` prints the statement that renames it back.")
	case sqlstate.Unmigrated(err):
		blame("schema", "lacks part of Postroom's schema", "Run `postroom migrate status`.")
	case code == "42501" && tx.Role != "":
		job := map[bool]string{true: "reader", false: "operator"}[tx.ReadOnly]
		blame("privileges", "denies role "+tx.Role+" a privilege",
			fmt.Sprintf("`postroom migrate grants %s --for %s` prints the GRANTs for the schema's owner to run.", text.Quote(tx.Role), job))
	case strings.HasPrefix(code, "28"), code == "3D000", code == "42501":
		blame("database", "refused the login", "Check the user, the password and the database's name in its URL, and pg_hba.conf.")
	case code == "53300":
		blame("database", "has no connection to spare", "End idle sessions, or raise max_connections.")
	case code == "25006":
		blame("database", "is read-only", "Give the primary's address, or a comma-separated list of all hosts.")
	case tx.Role != "" && (tx.Late || code == "55P03" || code == "57014"):
		blame("database", "did not finish a query in time", "Look in pg_stat_activity for a lock, as of a migration, or for heavy load.")
	case tx.Role == "", strings.HasPrefix(code, "57"), strings.HasPrefix(code, "08"), code == "" && lostConnection(err):
		blame("database", "did not answer", "Check that PostgreSQL is up, and its address and TLS; `postroom doctor` tries them from where you are.")
	case code != "":
		blame("database", "refused a query", "Read PostgreSQL's log, and run `postroom doctor`.")
	}
	return a.addressed(f)
}

func lostConnection(err error) bool {
	return retry.SQL(err).Class == retry.ClassOutage || retry.Network(err).Class != retry.ClassNone
}

// addressed makes the commands in a finding reach a's schema.
func (a *Admin) addressed(f Finding) Finding {
	if a.schema != pgschema.Default {
		f.Fix = text.WithFlag(f.Fix, "--schema", a.schema)
	}
	return f
}

// A kafkaOutage gathers the reports of those whom Kafka does not answer, so that one outage is one problem.
type kafkaOutage struct {
	reports []string
	// stops means that the flow has stopped, and not only a look at the lag.
	stops bool
}

func (o *kafkaOutage) add(stops bool, format string, args ...any) {
	o.reports, o.stops = append(o.reports, text.Printable(fmt.Sprintf(format, args...))), o.stops || stops
}

func (o *kafkaOutage) finding() Finding {
	f := Finding{Check: "kafka", Level: Fault, Text: state.KafkaSilent + ".", Fix: checkBrokers, Detail: strings.Join(o.reports, "\n")}
	if !o.stops {
		f.Level = Warning
	}
	return f
}

// unanswered reports whether err is that of a transaction that the database did not even begin.
func unanswered(err error) bool {
	tx, ok := errors.AsType[*session.Error](err)
	return ok && tx.Role == ""
}
