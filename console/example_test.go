package console_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/pgio"
)

type session struct {
	Email  string
	OnCall bool
}

// currentSession stands for your application's own sign-in.
func currentSession(*http.Request) *session { return nil }

func Example() {
	db, err := pgio.Open("postgres://localhost/shop", pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	mux := http.NewServeMux()

	// snippet: mount
	shop, err := admin.New(db, admin.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	pages, err := console.New(console.Config{
		Hosts: []string{"ops.example.com"},
		Auth: func(w http.ResponseWriter, r *http.Request) (console.User, bool) {
			s := currentSession(r)
			if s == nil {
				http.Redirect(w, r, "/login", http.StatusFound)
				return console.User{}, false
			}
			if s.OnCall {
				return console.User{Name: s.Email, Role: console.Operator}, true
			}
			return console.User{Name: s.Email, Role: console.Viewer, HidePayloads: true}, true
		},
	}, shop)
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/ops/postroom/", pages)
	// snippet: end

	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "https://ops.example.com/ops/postroom/queue", nil))
	fmt.Println(answer.Code, answer.Header().Get("Location"))
	// Output: 302 /login
}
