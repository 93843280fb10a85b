package admin_test

import (
	"context"
	"log"
	"os"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/pgio"
)

func pageTeam(context.Context, string, string, string, string) error { return nil }

func ExampleAlerter() {
	ctx := context.Background()
	db, err := pgio.Open(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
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
	log.Print(err)
}
