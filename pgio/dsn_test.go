package pgio

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/lib/pq"
)

var pasted = map[string]settings{
	"postgresql://u:p@h/d":                           {"user": "u", "password": "p", "host": "h", "dbname": "d"},
	" \"postgres://u@h:6432/d?sslmode=disable\"\r\n": {"user": "u", "host": "h", "port": "6432", "dbname": "d", "sslmode": "disable"},
	"postgres://u:p%2Fq+@#:!@h1:5433,[::1],h3:7/d":   {"user": "u", "password": "p/q+@#:!", "host": "h1,::1,h3", "port": "5433,5432,7", "dbname": "d"},
	"postgresql:///d?host=/run/postgresql":           {"host": "/run/postgresql", "dbname": "d"},
	"postgresql+psycopg2://%2Frun%2Fpg/d":            {"host": "/run/pg", "dbname": "d"},
	"jdbc:postgresql://h/d?user=a@b&password=p&ssl=true": {
		"host": "h", "dbname": "d", "user": "a@b", "password": "p", "sslmode": "require"},
	"postgres://h/d?pool_max_conns=9&pgbouncer=true&channel_binding=prefer&options=-c+a%3Db": {"host": "h", "dbname": "d", "options": "-c a=b"},
	`host=h1,h2 port = 1,2	password='a \'b\\' dbname=x\ y user=`:                             {"host": "h1,h2", "port": "1,2", "password": `a 'b\`, "dbname": "x y", "user": ""},
}

func TestURLsAsPeoplePasteThem(t *testing.T) {
	for in, want := range pasted {
		got, err := parse(in)
		if err == nil {
			err = got.adapt()
		}
		if err != nil || !maps.Equal(got, want) {
			t.Errorf("%q gave %v, %v; want %v", in, got, err, want)
		}
	}
}

func TestDefaults(t *testing.T) {
	c, err := NewConnector("postgres://u:hunter2@h1:5432,h2:5433/d", Config{})
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := pq.NewConfig(c.settings.dsn())
	if err != nil || cfg.SSLMode != "prefer" || cfg.TargetSessionAttrs != "read-write" || cfg.Multi[0].Port != 5433 || cfg.ConnectTimeout == 0 {
		t.Errorf("got %+v, %v", cfg, err)
	}
	if shown := fmt.Sprintf("%v %+v %#v", c, c, c); strings.Contains(shown, "hunter") {
		t.Errorf("the password shows in %s", shown)
	}
}

func TestErrorsKeepThePasswordOut(t *testing.T) {
	for in, want := range map[string]string{
		"":                                        "empty",
		"mysql://u:hunter2@h/d":                   "postgresql://",
		"u:hunter2@h/d":                           "neither",
		"postgres://u:hunter/2@h/d":               "percent-encode",
		"postgres://u:12/hunter@h/d":              "percent-encode",
		"postgres://u:hunter?2@h/d":               "percent-encode",
		"postgres://u:hunter%2@h/d":               "percent-encode",
		"postgres://u:hunter2@h:port/d":           "port",
		"password=my hunter2 host=h":              "quotes",
		"password='hunter2 host=h":                "quotes",
		"postgres://u:hunter2@h?sslmode=yes":      "sslmode",
		"postgres://u:hunter2%00@h":               "NUL",
		"password=hunter channel_binding=require": "verify-full",
	} {
		_, err := NewConnector(in, Config{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q gave %v; want a mention of %q and none of the password", in, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for in := range pasted {
		f.Add(in)
	}
	f.Fuzz(func(t *testing.T, in string) {
		set, err := parse(in)
		if err != nil || len(set) == 0 || !utf8.ValidString(set.dsn()) {
			return
		}
		if again, err := parse(set.dsn()); err != nil || !maps.Equal(again, set) {
			t.Errorf("%q gave %q, which reads back as %q, %v", in, set, again, err)
		}
	})
}
