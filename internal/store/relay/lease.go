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

// A Lease is what a heartbeat found.
type Lease struct {
	// Outbox is the outbox's id if the instance now holds the lease, and else empty.
	Outbox string
	// HealthyStandby means that another relay is running without a fault.
	HealthyStandby bool
}

const (
	heartbeatSQL = `
INSERT INTO postroom.relay_instance (id, name, seen_at, owner, fenced, doorbell, sent_log, fault, partitions, waiting)
VALUES ('%[1]s', %[2]s, now(), %[3]s, %[4]t, %[5]s, nullif(interval '%[6]d milliseconds', '0'), %[7]s, %[8]s::jsonb, %[9]s::jsonb)
ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, fenced = excluded.fenced, doorbell = excluded.doorbell,
	fault = excluded.fault, partitions = excluded.partitions, waiting = excluded.waiting;
`
	// Two relays that find the lease expired queue on its row, and the second then fails the WHERE.
	takeSQL = `UPDATE postroom.relay_lease SET holder = '%[1]s', expires_at = clock_timestamp() + interval '%[10]d milliseconds',
		acquired_at = CASE WHEN holder = '%[1]s' THEN acquired_at ELSE now() END
	WHERE %[10]d > 0 AND (holder = '%[1]s' OR expires_at <= clock_timestamp())`

	beatSQL = readCommitted + heartbeatSQL + `WITH mine AS (` + takeSQL + ` RETURNING outbox_id)
SELECT coalesce((SELECT outbox_id::text FROM mine), ''),
	EXISTS (SELECT FROM postroom.relay_instance WHERE id <> '%[1]s' AND fault IS NULL AND seen_at > now() - interval '3 seconds')`
)

// fill fills in a statement that begins as beatSQL does. Its text is in ASCII, so a character that
// the database lacks fails only this statement, and not a whole [TryEach].
func (in Instance) fill(format string, lease time.Duration) (string, error) {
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
	return fmt.Sprintf(format, in.ID, pgtx.Literal(in.Name), orNull(in.Owner), in.Fenced, pgtx.Literal(in.Notifications), in.SentLog.Milliseconds(),
		orNull(in.Fault), pgtx.Literal(string(partitions)), pgtx.Literal(string(waiting)), lease.Milliseconds()), nil
}

// Beat writes the instance's row and, unless lease is zero, takes or renews the lease if it can.
func Beat(ctx context.Context, db Conn, schema pgschema.Name, in Instance, lease time.Duration) (Lease, error) {
	stmt, err := in.fill(schema.SQL(beatSQL), lease)
	if err != nil {
		return Lease{}, err
	}
	var l Lease
	if err := db.QueryRowContext(ctx, stmt).Scan(&l.Outbox, &l.HealthyStandby); err != nil {
		return Lease{}, fmt.Errorf("renew the lease: %w", err)
	}
	return l, nil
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
