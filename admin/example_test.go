package admin_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/retry"
)

// withDeadLetters starts a PostgreSQL at DATABASE_URL in which the consumer billing has two dead letters.
func withDeadLetters() *testenv.Example {
	env := testenv.NewExample()
	in, err := inbox.New(env.DB().DB, "billing", inbox.Config{Owner: "payments"})
	testenv.Must(env, err)
	in.Handle(inbox.Route{}, func(context.Context, *sqlx.Tx, inbox.Message) error { return retry.Permanent(errors.New("no price")) })
	for range 2 {
		inboxtest.New(env, in).Deliver(outbox.Message{Topic: "orders"})
	}
	return env
}

// This redrives the largest group of billing's dead letters, and only those that the dry run counted.
func Example() {
	defer withDeadLetters().Close()

	ctx := context.Background()
	db, err := pgio.Open(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	a, err := admin.New(db, admin.Config{})
	if err != nil {
		log.Fatal(err)
	}
	list, err := a.Groups(ctx, admin.Filter{Kind: admin.KindParked, Name: "billing"}, admin.Page{Limit: 1})
	if err != nil || len(list.Groups) == 0 {
		log.Fatal("nothing to redrive: ", err)
	}
	// snippet: redrive
	group := admin.Filter{Group: list.Groups[0].ID}
	preview, err := a.Act(ctx, admin.Redrive, group, admin.Intent{DryRun: true})
	if err != nil {
		log.Fatal(err)
	}
	out, err := a.Act(ctx, admin.Redrive, group, admin.Intent{Who: "oncall", Why: "fixed in release 41", Seen: preview.At})
	// snippet: end
	fmt.Println(out.Changed, "of", preview.Changed, "redriven", err)
	// Output: 2 of 2 redriven <nil>
}
