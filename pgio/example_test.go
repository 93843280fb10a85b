package pgio_test

import (
	"fmt"

	"github.com/postroom/postroom/pgio"
)

func ExampleNewConnector() {
	c, err := pgio.NewConnector("postgresql://shop:secret@db1:5432,db2:5433/orders", pgio.Config{})
	fmt.Println(c, err)
	// Output: db1:5432/orders <nil>
}
