package history

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history/rules"
)

// A Loss means that commits made between its RestorePoint and its DetectedAt may be gone.
type Loss = rules.Loss

// A State is what a check found. All times are on the database's clock.
type State struct {
	// SchemaID is the same in every backup and clone of the schema, until one is adopted as a copy.
	SchemaID string
	// Database is the database's name.
	Database string
	// Unadopted says why the process must not work, or is empty.
	Unadopted state.Unadopted
	// Incarnation is the token for postroom.history_check. It is empty while the database is unadopted.
	Incarnation string
	Timeline    int64
	// Since is when the incarnation began, and AdoptedAt when a person last adopted the database as moved or restored.
	Since, AdoptedAt time.Time
	// LastPulse is the last sign of a running process.
	LastPulse time.Time
	// Undecided means that a loss may yet be recorded, so nothing from before Since may be called.
	// Within an incarnation it only goes from true to false.
	Undecided bool
	// Lossless means that a person has declared that failovers lose no commit.
	Lossless bool
	// Losses has the newest losses, oldest first.
	Losses []Loss
	// KafkaCluster is the id of the cluster that the relay last published to while adopted, if that is known.
	KafkaCluster string

	schema pgschema.Name
}

func (d snapshot) state(schema pgschema.Name, why state.Unadopted) State {
	s := State{
		SchemaID: d.Here.SchemaID, Database: d.name, Unadopted: why, Timeline: d.Timeline, Since: d.Since, AdoptedAt: d.AdoptedAt,
		LastPulse: d.Here.LastPulse, Undecided: d.Undecided(), Lossless: d.Lossless, Losses: d.Losses, KafkaCluster: d.kafkaCluster, schema: schema,
	}
	if why == "" {
		s.Incarnation = d.Incarnation
	}
	return s
}

// Read returns the state without changing it, so its Incarnation may be empty in an adopted database.
func Read(ctx context.Context, tx pgtx.Querier, schema pgschema.Name) (State, error) {
	d, err := store{tx, schema}.readAll(ctx, "")
	return d.state(schema, d.Unadopted(rules.Memory{})), err
}

var (
	// ErrUnadopted matches the error of [State.Err].
	ErrUnadopted = errors.New("the database is not adopted")
	// ErrChanged means that the incarnation has ended.
	ErrChanged = errors.New("the database has restarted, failed over or been restored")
)

// Changed reports whether err is [ErrChanged], or the error of postroom.history_check.
func Changed(err error) bool { return errors.Is(err, ErrChanged) || sqlstate.Of(err) == "PR002" }

// Err returns the fault of an unadopted database, with the next step, or nil.
func (s State) Err() error {
	if s.Unadopted == "" {
		return nil
	}
	return fmt.Errorf("%w: %s (run `%s` to see the choices)", ErrUnadopted, s.Unadopted.Text(), s.Command("adopt"))
}

// Command returns the command line with these words, for the state's schema.
func (s State) Command(words string) string {
	if s.schema == (pgschema.Name{}) {
		return "postroom " + words
	}
	return "postroom " + words + " --schema " + s.schema.String()
}
