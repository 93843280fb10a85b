package migrations_test

import (
	"context"
	"log"
	"os"

	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgio"
)

// Every replica of a service may do this as it starts.
func ExampleUp() {
	db, err := pgio.Open(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	if err := migrations.Up(context.Background(), db.DB, migrations.Config{}); err != nil {
		log.Print(err)
	}
}
