package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// A Checkup tunes [Admin.Doctor]. The zero value is ready to use.
type Checkup struct {
	// Role is whose privileges to check. Empty means the role that is connected.
	Role string
	// Jobs are what the role must be able to do: enqueue, relay, consumer, once, alerter, reader or operator.
	// Without any, a job counts if the role has some of the rights to write that only it would explain.
	Jobs []string
	// Topics are checked besides those that the database knows of.
	Topics []string
	// OldTransaction is the age from which a transaction is named for holding back vacuum. Zero means 5 minutes.
	OldTransaction time.Duration
}

// A Report is what [Admin.Doctor] found.
type Report struct {
	Database string    `json:"database"`
	Findings []Finding `json:"findings"`
	// Healthy is whether no finding is a [Fault].
	Healthy bool `json:"healthy"`
}

// Doctor checks the database, the role's privileges, the running processes and, given a client, Kafka.
// It changes nothing. A server that is out of reach is a finding, and no error.
func (a *Admin) Doctor(ctx context.Context, c Checkup) (Report, error) {
	d := &doctor{Admin: a, Checkup: c, findings: []Finding{}}
	if _, err := grants.For(c.Jobs...); err != nil {
		return Report{}, invalidf("%v", err)
	}
	if err := requireText(c.Role); err != nil {
		return Report{}, err
	}
	for _, topic := range c.Topics {
		if err := checkTopic(topic); err != nil {
			return Report{}, err
		}
	}
	d.OldTransaction = cmp.Or(c.OldTransaction, 5*time.Minute)
	defer d.allowHalf(ctx)()
	if err := a.db.ReadAnyVersion(d.ctx, d.checkServer); err != nil {
		d.add("database", Fault, "", "Check the address, the password and TLS, and that the server is up.", "The database does not answer: %v", err)
	} else {
		d.checkPooler()
		d.try("vacuum", d.checkVacuum)
		if d.try("schema", d.checkSchema); d.installed {
			d.try("privileges", d.checkPrivileges)
		}
		if d.fits {
			d.checkProcesses()
			d.try("topics", d.gatherTopics)
		}
	}
	defer d.allowHalf(ctx)()
	d.checkKafka()
	healthy := !slices.ContainsFunc(d.findings, func(f Finding) bool { return f.Level == Fault })
	return Report{a.name, convert(d.findings, a.addressed), healthy}, ctx.Err()
}

type doctor struct {
	*Admin
	Checkup
	ctx      context.Context
	findings []Finding

	installed, fits bool // the schema
	sizes           []relayadmin.TopicSize
	retentions      []inboxadmin.Retention
}

// allowHalf gives the checks that follow half of the time that is left, so that a server which hangs is named, and blames no other.
func (d *doctor) allowHalf(ctx context.Context) (stop context.CancelFunc) {
	if end, ok := ctx.Deadline(); ok {
		d.ctx, stop = context.WithTimeout(ctx, time.Until(end)/2)
	} else {
		d.ctx, stop = context.WithCancel(ctx)
	}
	return stop
}

func (d *doctor) add(check string, level Level, name, fix, format string, args ...any) {
	d.findings = append(d.findings, Finding{Check: check, Level: level, Name: name, Text: fmt.Sprintf(format, args...), Fix: fix})
}

// try runs a check in a transaction of its own, since a role made for one job cannot make them all.
func (d *doctor) try(check string, fn func(*session.Tx) error) {
	d.failed(check, d.db.ReadAnyVersion(d.ctx, fn))
}

func (d *doctor) failed(check string, err error) {
	if sqlstate.Of(err) == "42501" {
		d.add(check, Skipped, "", "Run doctor as a role that has the job reader, and name this one with --role.", "This role may not read what the check needs.")
	} else if sqlstate.Of(err) == "55P03" {
		d.add(check, Fault, "", "Look in pg_stat_activity for a lock, as of a migration.", "The check failed: %v", err)
	} else if err != nil {
		d.add(check, Fault, "", "Run doctor again; if this stays, read the server's log.", "The check failed: %v", err)
	}
}

// passed adds an OK finding if there has been no other since the count was from.
func (d *doctor) passed(from int, check, format string, args ...any) {
	if len(d.findings) == from {
		d.add(check, OK, "", "", format, args...)
	}
}

func (d *doctor) checkProcesses() {
	r, err := d.status(d.ctx, maxCounted)
	if d.failed("processes", err); err != nil {
		return
	}
	from := len(d.findings)
	d.findings = append(d.findings, r.Problems...)
	d.passed(from, "processes", "Nothing is stuck.")
	for _, relay := range r.Relays {
		if relay.State != relayadmin.Active {
			continue
		}
		switch relay.Doorbell {
		case "on":
			d.excusePooler(relay.Name)
		case "unheard":
			d.add("pooler", Warning, relay.Name, "For the lowest latency, give the relay --direct-database-url. If it has one, its log says what is wrong with that.",
				"Relay %s hears no notifications, as behind a transaction pooler, so it polls. Every guarantee holds.", relay.Name)
		}
		if !relay.Fenced && relay.Fault == "" && r.routed {
			d.add("fencing", Warning, relay.Name, "The relay's log says why. If it is a permission, let its Kafka user Write and Describe the transactional id that the log names.",
				"Relay %s is not fenced: after a takeover, a frozen predecessor's late copy can land last on a compacted topic.", relay.Name)
		}
	}
}
