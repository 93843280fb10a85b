package pgio_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestOneSilenceCostsOneTimeout(t *testing.T) {
	t.Parallel()
	db, proxy := testenv.DB(t).Proxied()
	var conns []*sql.Conn
	for range 5 {
		conn, err := db.Conn(t.Context())
		testenv.Must(t, err)
		conns = append(conns, conn)
	}
	for _, conn := range conns {
		testenv.Must(t, conn.Close())
	}
	query := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		_, err := db.ExecContext(ctx, "SELECT 1")
		return err
	}
	proxy.Swallow()
	if query(800*time.Millisecond) == nil {
		t.Fatal("a silent connection answered")
	}
	for range conns {
		testenv.Must(t, query(testenv.Patience))
	}
}
