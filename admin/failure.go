package admin

import (
	"errors"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
)

// A Failure is an error of one outbox, of a pattern that could not be searched, or of a database that is down.
type Failure struct {
	// Name is the outbox's or the entry's. For a database it is that of its first entry.
	Name string
	// Outboxes names all that failed for this reason. A pattern that could not be searched counts as one, by its entry's name.
	Outboxes []string
	// Down means that the database did not answer, or refused the login.
	Down bool
	Err  error
	// Finding is what [Admin.Explain] makes of Err.
	Finding Finding

	admin *Admin
}

// Failures returns the errors among answers, after those of [Fleet.Unsearched]. A database that is down gives one.
func Failures[T any](answers []Answer[T], unsearched ...Failure) []Failure {
	var list []Failure
	down := map[*sqlx.DB]int{}
	merged := func(db *sqlx.DB, outboxes ...string) bool {
		i, known := down[db]
		if known {
			list[i].Outboxes = append(list[i].Outboxes, outboxes...)
		} else {
			down[db] = len(list)
		}
		return known
	}
	for _, f := range unsearched {
		if f.Outboxes = slices.Clone(f.Outboxes); !f.Down || !merged(f.admin.DB(), f.Outboxes...) {
			list = append(list, f)
		}
	}
	for _, answer := range answers {
		if a := answer.Admin; answer.Err != nil && (!isDown(answer.Err) || !merged(a.DB(), a.name)) {
			list = append(list, a.failure(answer.Err))
		}
	}
	return list
}

func isDown(err error) bool { return errors.As(err, new(*DownError)) || unanswered(err) }

func (a *Admin) failure(err error) Failure {
	f := Failure{Name: a.name, Outboxes: []string{a.name}, Down: isDown(err), Err: err, admin: a}
	if f.Down {
		f.Name, a = a.entry, &Admin{name: a.entry, schema: pgschema.Default} // the next step is for no one schema
	}
	f.Finding = a.Explain(err)
	return f
}
