package migrations_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgio"
)

// Every replica of a service may do this as it starts.
func ExampleUp() {
	defer testenv.EmptyExample().Close() // a PostgreSQL at DATABASE_URL

	ctx := context.Background()
	db, err := pgio.Open(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	if err := migrations.Up(ctx, db.DB, migrations.Config{}); err != nil {
		log.Fatal(err)
	}
	state, err := migrations.Status(ctx, db.DB, migrations.Config{})
	fmt.Println(state.Usable, state.Version == state.Latest, err)
	// Output: true true <nil>
}
