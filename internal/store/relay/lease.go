package relaystore

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// An Instance is a row of postroom.relay_instance.
type Instance struct {
	ID                 uuid.UUID
	Name, Owner, Fault string
	Notifications      string // the column doorbell
	Fenced             bool
	SentLog            time.Duration
	Partitions         map[string]int
	Waiting            []relaydata.Wait
}

// A View is how an outbox's lease stands.
type View struct {
	Outbox string
	// Holder is the last to hold it, or zero if that gave it up. Vacant means that it has run out.
	Holder uuid.UUID
	Vacant bool
	// Left is the seconds until then, or 1 if they are more.
	Left float64
	// Peers are the other instances that are running without a fault.
	Peers []uuid.UUID
}

const beatSQL = `SELECT postroom.relay_beat('%s', %s, %s, %t, %s, '%d ms', %s, %s::jsonb, %s::jsonb, '%d ms')`

func (in Instance) beat(schema pgschema.Name, lease time.Duration) (string, error) {
	if in.Partitions == nil {
		in.Partitions = map[string]int{}
	}
	partitions, err := json.Marshal(in.Partitions)
	if err != nil {
		return "", err
	}
	waiting, err := json.Marshal(append([]relaydata.Wait{}, in.Waiting...))
	if err != nil {
		return "", err
	}
	// Its text is in ASCII, so a character that the database lacks fails only this statement, and not a whole [TryEach].
	return fmt.Sprintf(schema.SQL(beatSQL), in.ID, pgtx.Literal(in.Name), orNull(in.Owner), in.Fenced, pgtx.Literal(in.Notifications), in.SentLog.Milliseconds(),
		orNull(in.Fault), pgtx.Literal(string(partitions)), pgtx.Literal(string(waiting)), lease.Milliseconds()), nil
}

// Beat writes the instance's row and, unless lease is zero, takes or renews the lease if it can.
func Beat(ctx context.Context, db Conn, schema pgschema.Name, in Instance, lease time.Duration) (View, error) {
	stmt, err := in.beat(schema, lease)
	if err != nil {
		return View{}, err
	}
	var r Result
	if err := db.QueryRowContext(ctx, readCommitted+stmt).Scan(&r.Text); err != nil {
		return View{}, fmt.Errorf("renew the lease: %w", err)
	}
	return decode[View](r)
}

const vacantSQL = `SELECT expires_at <= clock_timestamp() FROM postroom.relay_lease`

// Vacant reports whether the lease has run out.
func Vacant(ctx context.Context, db Conn, schema pgschema.Name) (vacant bool, err error) {
	err = db.QueryRowContext(ctx, schema.SQL(vacantSQL)).Scan(&vacant)
	return vacant, err
}

const (
	releaseSQL = `UPDATE postroom.relay_lease SET holder = NULL, expires_at = '-infinity' WHERE holder = '%[1]s'`
	resignSQL  = releaseSQL + `; DELETE FROM postroom.relay_instance WHERE id = '%[1]s'`
)

// Resign gives up the lease, if the instance holds it, and removes the instance's row.
func Resign(ctx context.Context, db Conn, schema pgschema.Name, id uuid.UUID) error {
	if _, err := db.ExecContext(ctx, fmt.Sprintf(schema.SQL(readCommitted+resignSQL), id)); err != nil {
		return fmt.Errorf("give up the lease: %w", err)
	}
	return nil
}
