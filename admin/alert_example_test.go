package admin_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/pgio"
)

func ExampleAlerter() {
	defer withDeadLetters().Close()

	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	pageTeam := func(_ context.Context, owner, _, summary, _ string) error {
		fmt.Printf("to %s: %s\n", owner, summary)
		stop()
		return nil
	}
	db, err := pgio.Open(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	shop, err := admin.New(db, admin.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	// snippet: alerter
	alerter, err := admin.NewAlerter(shop, func(ctx context.Context, a admin.Alert) error {
		return pageTeam(ctx, a.Owner, a.ID, a.Summary, a.Link)
	}, admin.AlertConfig{ConsoleURL: "https://ops.example.com/postroom/"})
	if err != nil {
		log.Fatal(err)
	}
	err = alerter.Run(ctx)
	// snippet: end
	if err != nil {
		log.Fatal(err)
	}
	// Output: to payments: shop: 2 new dead letters of billing (permanent); 2 waiting for a person
}
