package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/store/catalog"
	"github.com/postroom/postroom/internal/store/session"
)

func (d *doctor) checkServer(tx *session.Tx) error {
	server, err := catalog.ReadServer(tx)
	if err != nil {
		return err
	}
	if d.Role == "" {
		d.Role = server.Role
	}
	from := len(d.findings)
	if server.Version < 140000 {
		d.add("database", Fault, "", "Upgrade to PostgreSQL 14 or later.", "PostgreSQL %d is too old.", server.Version/10000)
	}
	if server.Replica {
		d.add("database", Warning, "", "Give the primary's address, or a comma-separated list of all hosts.", "This is a read-only replica: it can answer questions, and do nothing else.")
	}
	if why, err := pgschema.Unfit(tx.Ctx, tx.SQL); err != nil {
		return err
	} else if why != "" {
		d.add("database", Fault, "", why, "The database's settings do not suit Postroom.")
	}
	if !server.Fsync {
		d.add("durability", Warning, "", "Set fsync = on.", "fsync is off, so a crash of the machine can lose or corrupt what has committed.")
	}
	if !server.Durable {
		d.add("durability", Warning, "", "Set synchronous_commit = on.", "Commits are asynchronous, so a crash can undo a change whose message has been published.")
	}
	if !server.Autovacuum {
		d.add("vacuum", Warning, "", "Set autovacuum = on.", "Autovacuum is off, so the outbox and the inbox only ever grow.")
	}
	d.passed(from, "database", "PostgreSQL %d is a primary with durable commits.", server.Version/10000)
	return nil
}

func (d *doctor) checkPooler() {
	if d.db.Pool.Stats().MaxOpenConnections == 1 {
		d.add("pooler", Skipped, "", "Allow the pool two connections.", "Finding a pooler takes two connections.")
		return
	}
	ctx, cancel := context.WithTimeout(d.ctx, 10*time.Second)
	defer cancel()
	switch pooled, err := catalog.SharesBackends(ctx, d.db.Pool); {
	case err != nil:
		d.failed("pooler", err)
	case pooled:
		d.add("pooler", Warning, "", "For the lowest latency, give the relay --direct-database-url.",
			"This address is a transaction pooler. Every guarantee holds, but a relay behind it polls unless it also has a direct address.")
	default:
		d.add("pooler", OK, "", "", "There is no transaction pooler at this address.")
	}
}

// excusePooler withdraws the advice that a relay has followed already.
func (d *doctor) excusePooler(relay string) {
	for i, f := range d.findings {
		if f.Check == "pooler" && f.Level == Warning {
			d.findings[i] = Finding{Check: f.Check, Level: OK, Text: "This address is a transaction pooler, and relay " + relay + " hears notifications at another."}
		}
	}
}

func (d *doctor) checkVacuum(tx *session.Tx) error {
	holders, err := catalog.VacuumBlockers(tx, d.OldTransaction)
	if err != nil {
		return err
	}
	from := len(d.findings)
	for _, h := range holders {
		span := plural(h.Behind, "transaction")
		if h.Seconds != nil {
			span = seconds(*h.Seconds).String()
		}
		d.add("vacuum", Warning, "", h.Fix, "%s has held back vacuum for %s. Messages flow, but the tables grow.", h.What, span)
	}
	d.passed(from, "vacuum", "No old transaction holds back vacuum.")
	return nil
}

func (d *doctor) checkSchema(tx *session.Tx) (err error) {
	if d.installed, err = catalog.Installed(tx); err != nil {
		return err
	}
	if !d.installed {
		d.add("schema", Fault, "", "Run `postroom migrate up`, or name the right schema with --schema.", "Schema %s is not installed.", tx.Schema)
		return nil
	}
	v, err := tx.Schema.Version(tx.Ctx, tx.SQL)
	if errors.Is(err, pgschema.ErrRenamed) {
		d.add("schema", Fault, "", fmt.Sprintf("Unless it is no longer in use, rename it back:\nALTER SCHEMA %s RENAME TO %q;", tx.Schema.Quoted(), v.MadeAs),
			"Schema %s was made as %s, which its functions still name.", tx.Schema, v.MadeAs)
		return nil
	} else if err != nil {
		return err
	}
	switch err := tx.Schema.Usable(v); {
	case errors.Is(err, pgschema.ErrOld):
		d.add("schema", Fault, "", "Run `postroom migrate up`.", "Schema %s is at version %d, and this build needs %d.", tx.Schema, v.Current, pgschema.Needed)
	case err != nil:
		d.add("schema", Fault, "", "Upgrade Postroom.", "Schema %s is at version %d, too new for this build's %d.", tx.Schema, v.Current, pgschema.Needed)
	default:
		d.fits = true
		d.add("schema", OK, "", "", "Schema %s is at version %d.", tx.Schema, v.Current)
	}
	return nil
}
