package pgio_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/secret"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/pgio"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestSilentSocketEndsWithTheContext(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	calls := map[string]func(ctx context.Context, tx *sqlx.Tx, silence func()) error{
		"statement": func(ctx context.Context, tx *sqlx.Tx, silence func()) error {
			silence()
			_, err := tx.ExecContext(ctx, "SELECT $1::int", 1)
			return err
		},
		"large write": func(ctx context.Context, tx *sqlx.Tx, silence func()) error {
			silence()
			_, err := tx.ExecContext(ctx, "SELECT '"+strings.Repeat("x", 8<<20)+"'")
			return err
		},
		"prepared": func(ctx context.Context, tx *sqlx.Tx, silence func()) error {
			stmt, err := tx.PrepareContext(ctx, "SELECT 1")
			testenv.Must(t, err)
			defer stmt.Close()
			silence()
			return stmt.QueryRowContext(ctx).Scan(new(int))
		},
		"commit": func(_ context.Context, tx *sqlx.Tx, silence func()) error {
			silence()
			return tx.Commit()
		},
	}
	for name, call := range calls {
		for _, folded := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", folded ", folded), func(t *testing.T) {
				t.Parallel()
				db, proxy := db.Proxied()
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				tx := begin(ctx, t, db, folded)
				defer tx.Rollback()
				testenv.Must(t, tx.GetContext(ctx, new(int), "SELECT 1")) // so that even a rollback has to be sent
				result := make(chan error, 1)
				go func() {
					result <- call(ctx, tx, func() {
						proxy.Mute()
						time.AfterFunc(100*time.Millisecond, cancel)
					})
				}()
				if testenv.Receive(t, "the call to return", result) == nil {
					t.Error("the call succeeded without an answer")
				}
				proxy.Up()
				if db.Int("SELECT 7") != 7 {
					t.Error("the pool did not recover")
				}
			})
		}
	}
}

func TestSilenceTimeoutAppliesOnlyWithoutADeadline(t *testing.T) {
	t.Parallel()
	db, err := pgio.Open(testenv.URL(t), pgio.Config{SilenceTimeout: time.Millisecond})
	testenv.Must(t, err)
	defer db.Close()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	_, err = db.ExecContext(ctx, "SELECT pg_sleep(1.1)")
	testenv.Must(t, err)
	if _, err := db.Exec("SELECT pg_sleep(3)"); err == nil {
		t.Error("a silent server was waited for")
	}
}

func TestPasswordIsReadForEachConnection(t *testing.T) {
	t.Parallel()
	pg := testenv.Postgres(t, nil)
	admin := testenv.DBAt(t, pg.URL())
	rules := "host all postgres all trust\nhost all all all scram-sha-256\n"
	testenv.Must(t, os.WriteFile(filepath.Join(pg.DataDir(), "pg_hba.conf"), []byte(rules), 0o644))
	pg.Stop()
	testenv.Must(t, pg.Start(t.Context()))
	admin.Do(`CREATE ROLE app LOGIN PASSWORD 'first '' one'`)

	down, err := netfault.Start(pg.Addr())
	testenv.Must(t, err)
	defer down.Close()
	down.Down()
	file := filepath.Join(t.TempDir(), "password")
	for _, source := range []func(context.Context) (string, error){secret.File(file), secret.Command("cat " + file)} {
		// No sslmode, and a first host that is down.
		db, err := pgio.Open("postgresql://app@"+down.Addr()+","+pg.Addr()+"/postgres", pgio.Config{Password: source})
		testenv.Must(t, err)
		db.SetMaxIdleConns(0)
		testenv.Must(t, os.WriteFile(file, []byte("outdated\n"), 0o600))
		if err := db.Ping(); err == nil || strings.Contains(err.Error(), "outdated") {
			t.Errorf("a wrong password gave %v", err)
		}
		testenv.Must(t, os.WriteFile(file, []byte("\ufefffirst ' one\r\n"), 0o600))
		testenv.Must(t, db.Ping())
		testenv.Must(t, db.Close())
	}
}

func TestListen(t *testing.T) {
	t.Parallel()
	pg := testenv.Postgres(t, nil)
	admin := testenv.DBAt(t, pg.URL())
	heard, ended := make(chan string, 2), make(chan error, 1)
	listen := func(ctx context.Context) {
		ended <- admin.Connector.Listen(ctx, "bell", func(payload string) { heard <- payload })
	}
	ctx, cancel := context.WithCancel(t.Context())
	go listen(ctx)
	testenv.Receive(t, "the listener to start", heard)
	admin.Do(`NOTIFY bell, 'ring'`)
	if got := testenv.Receive(t, "the notification", heard); got != "ring" {
		t.Errorf("heard %q", got)
	}
	cancel()
	testenv.Must(t, testenv.Receive(t, "the listener to stop", ended))

	go listen(t.Context())
	testenv.Receive(t, "the listener to start", heard)
	pg.Crash()
	if testenv.Receive(t, "the listener to fail", ended) == nil {
		t.Error("a lost connection was not reported")
	}
	go listen(t.Context())
	if testenv.Receive(t, "the listener to fail", ended) == nil {
		t.Error("a refused connection was not reported")
	}
}
