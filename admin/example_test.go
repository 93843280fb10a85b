package admin_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/pgio"
)

// This redrives the largest group of billing's dead letters, and only those that the dry run counted.
func Example() {
	ctx := context.Background()
	db, err := pgio.Open(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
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
}
