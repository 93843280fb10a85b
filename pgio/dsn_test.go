package pgio

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lib/pq"
)

// These tests only parse. Nothing connects, since a string that is misread points at this machine.

// Each string, and the key=value pairs that it means.
var pasted = map[string]string{
	"postgresql://u:p@h/d":                                                                   "user=u password=p host=h dbname=d",
	" \"postgres://u@h:6432/d?sslmode=disable\"\r\n":                                         "user=u host=h port=6432 dbname=d sslmode=disable",
	"postgres://u:p%2Fq+@#:!@h1:5433,[::1],h3:7/d":                                           "user=u password=p/q+@#:! host=h1,::1,h3 port=5433,5432,7 dbname=d",
	"postgresql:///d?host=/run/postgresql":                                                   "host=/run/postgresql dbname=d",
	"postgresql+psycopg2://%2Frun%2Fpg/d":                                                    "host=/run/pg dbname=d",
	"jdbc:postgresql://h/d?user=a@b&password=p&ssl=true":                                     "host=h dbname=d user=a@b password=p sslmode=verify-full",
	"postgres://h/d?search_path=a,b&TimeZone=UTC&app.tenant=7":                               "host=h dbname=d search_path=a,b TimeZone=UTC app.tenant=7",
	"postgres://h/d?pool_max_conns=9&pgbouncer=true&channel_binding=prefer&options=-c+a%3Db": "host=h dbname=d options='-c a=b'",
	"host=h keepalives=1 gssencmode=disable sslmode=verify-full channel_binding=require":     "host=h sslmode=verify-full",
	`host=a,b hostaddr=10.0.0.1,10.0.0.2 port = 1,2	password='a;\'b\\' sslsni=0`:             `host=a,b hostaddr=10.0.0.1,10.0.0.2 port=1,2 password=a;'b\\ sslsni=no`,
}

func TestURLsAsPeoplePasteThem(t *testing.T) {
	for in, same := range pasted {
		got, err := parse(in)
		want, wantErr := pq.NewConfig("sslmode=prefer connect_timeout=5 " + same)
		if len(want.Multi) > 0 {
			want.TargetSessionAttrs = pq.TargetSessionAttrsReadWrite
		}
		if err != nil || wantErr != nil || format(got) != format(want) {
			t.Errorf("%q gave %s, %v; want %s, %v", in, format(got), err, format(want), wantErr)
		}
		if listener, err := pq.NewConfig(format(got)); err != nil || !slices.Equal(listener.Multi, got.Multi) || listener.Password != got.Password || listener.SSLSNI != got.SSLSNI {
			t.Errorf("for %q the listener gets %+v, %v", in, listener, err)
		}
	}
}

func TestDemandsForSecurityAreMet(t *testing.T) {
	services := filepath.Join(t.TempDir(), "services")
	if err := os.WriteFile(services, []byte("[lax]\nsslmode=disable\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PGSERVICEFILE", services)
	for _, c := range []struct {
		query, env string
		want       pq.SSLMode // "" is lib/pq's require
	}{
		{"", "", "prefer"}, {"ssl=false", "", "prefer"},
		{"ssl=require", "", "require"}, {"ssl=verify-ca", "", "verify-ca"}, {"ssl=true", "", "verify-full"}, {"ssl=1", "", "verify-full"},
		{"ssl=true&sslmode=require", "", "require"}, {"ssl=verify-full&sslmode=require", "", "verify-full"},
		{"sslrootcert=ca.pem", "", ""}, {"sslcert=me.pem", "", ""}, {"sslrootcert=system", "", "verify-full"},
		{"service=lax&sslmode=verify-full", "", "verify-full"},
		{"", "PGSSLMODE=require", "require"}, {"ssl=require", "PGSSLMODE=verify-full", "verify-full"},
		{"ssl=true", "PGSSLMODE=require", "verify-full"}, {"ssl=require", "PGSSLMODE=disable", "require"},
		{"", "PGSSLMINPROTOCOLVERSION=TLSv1.3", ""},
	} {
		t.Run(c.env+" "+c.query, func(t *testing.T) {
			if name, value, ok := strings.Cut(c.env, "="); ok {
				t.Setenv(name, value)
			}
			if cfg, err := parse("postgres://u@h/d?" + c.query); err != nil || cfg.SSLMode != c.want || len(cfg.Runtime) > 0 {
				t.Errorf("sslmode is %q, with %v, %v; want %q", cfg.SSLMode, cfg.Runtime, err, c.want)
			}
		})
	}
}

func TestDemandsThatCannotBeMetAreRefused(t *testing.T) {
	for _, query := range []string{
		"ssl", "ssl=", "ssl=yes", "ssl=true&sslmode=disable", "sslmode=", "sslmode=REQUIRED", "sslmode=verify-full&sslmode=disable",
		"sslMode=require", "ssl-mode=REQUIRED", "ssl_mode=require", "ssl.mode=on", "slmode=require", "sll_mode=verify-full", "useSSL=true", "tls=true",
		"encrypt=true", "requiressl=1", "sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory", "sslaccept=strict", "sslcrl=a.crl", "sslcertmode=require",
		"channel_binding=require", "channel_binding=Require", "channelBinding=require", "gssencmode=require", "require_auth=scram-sha-256", "requirepeer=postgres",
		"application_name=a?sslmode=require", "pool_max_conns=9;sslmode=require", "schema=public&amp;sslmode=require", "host=/run/pg,h&sslmode=require",
	} {
		if _, err := parse("postgres://u:hunter2@h/d?" + query); err == nil || strings.Contains(err.Error(), "hunter") {
			t.Errorf("?%s gave %v", query, err)
		}
	}
	for _, name := range []string{"PGREQUIRESSL", "PGCHANNELBINDING", "PGGSSENCMODE", "PGREQUIREAUTH", "PGSSLCRL"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "require")
			if _, err := parse("postgres://u@h/d"); err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("got %v", err)
			}
		})
	}
	c, err := NewConnector("postgres://u@h/d?sslmode=require&sslrootcert="+filepath.Join(t.TempDir(), "absent.pem"), Config{})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := c.config(t.Context()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing sslrootcert gave %v", err)
	}
}

func TestDefaults(t *testing.T) {
	c, err := NewConnector("postgres://u:hunter2@h1:5432,h2:5433/d", Config{})
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := c.config(t.Context())
	if err != nil || cfg.SSLMode != "prefer" || cfg.TargetSessionAttrs != "read-write" || cfg.Multi[0].Port != 5433 || cfg.ConnectTimeout == 0 {
		t.Errorf("got %+v, %v", cfg, err)
	}
	if shown := fmt.Sprintf("%v %+v %#v", c, c, c); strings.Contains(shown, "hunter") {
		t.Errorf("the password shows in %s", shown)
	}
}

func TestErrorsKeepThePasswordOut(t *testing.T) {
	for in, want := range map[string]string{
		"":                      "empty",
		"mysql://u:hunter2@h/d": "postgresql://",
		"u:hunter2@h/d":         "postgresql://",
		"Host=db;Port=5432;Database=shop;Username=app;Password=hunter2": "key=value",
		"Server=db; User Id=app; Password=hunter2":                      "key=value",
		"host=db;port=5432;password=hunter2":                            "key=value",
		"port=5432;password=hunter2;host=db":                            `wrong value for "port"`,
		"password=hunter2;host=db":                                      "key=value",
		"Password=hunter2 Host=db":                                      "key=value",
		"password=my hunter=2":                                          "a parameter is unknown",
		"user=u password= sslmode=require":                              "run into each other",
		"database_url=postgres://u:hunter2@h/d":                         "is unknown",
		"postgres://u:hunter2@h/d&sslmode=require":                      "run into each other",
		"postgres://u:hunter2@h/d?hots=x":                               "hots is unknown",
		"postgres://u:12?hunter=2@h/d":                                  "a parameter is unknown",
		"jdbc:sqlserver://h;password=hunter2":                           "postgresql://",
		"postgres://u:hunter/2@h/d":                                     "percent-encode",
		"postgres://u:12/hunter@h/d":                                    "percent-encode",
		"postgres://u:hunter?2@h/d":                                     "percent-encode",
		"postgres://u:hunter%2@h/d":                                     "percent-encode",
		"postgres://u:hunter2@h:port/d":                                 "port",
		"password=my hunter2 host=h":                                    "quotes",
		"password='hunter2 host=h":                                      "quotes",
		"postgres://u:hunter2@h?sslmode=yes":                            "sslmode",
		"postgres://u:hunter2%00@h":                                     "NUL",
		"password=hunter channel_binding=require":                       "verify-full",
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
		cfg, err := parse(in)
		if err != nil {
			return
		}
		if again, err := pq.NewConfig(format(cfg)); err != nil || again.Password != cfg.Password || again.Host != cfg.Host {
			t.Errorf("%q gave %q, which reads back as %+v, %v", in, format(cfg), again, err)
		}
	})
}
