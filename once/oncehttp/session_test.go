package oncehttp_test

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once/oncehttp"
)

func TestEffectOnce_HandlerChangesItsSession(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.SetMaxOpenConns(1) // so that the next request gets what the last one left
	s := newShop(t, db, oncehttp.ServerConfig{}, func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
		status, _ := strconv.Atoi(r.Header.Get("Status"))
		w.WriteHeader(status)
		_, err := tx.ExecContext(r.Context(), r.Header.Get("Statement"))
		return err
	})
	post := func(stmt string, status int) *http.Request {
		r := order("one", stmt+strconv.Itoa(status), "cart")
		r.Header.Set("Statement", stmt)
		r.Header.Set("Status", strconv.Itoa(status))
		return r
	}
	stmts := []string{
		`SET LOCAL ROLE pg_monitor`, `SET ROLE pg_monitor`, `SET LOCAL SESSION AUTHORIZATION pg_monitor`,
		`SET LOCAL search_path = ''`, `SET LOCAL statement_timeout = '5s'`, `SET LOCAL DateStyle = German`, `SET TRANSACTION READ ONLY`,
	}
	for _, stmt := range stmts {
		for _, status := range []int{201, 400} {
			expectAnswer(t, serve(s, post(stmt, status)), status, false)
			expectAnswer(t, serve(s, post(stmt, status)), status, true)
		}
	}
	s.expect(len(stmts), 2*len(stmts))
}
