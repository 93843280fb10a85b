package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/admin"
)

// Config sets up a console. Only Auth is required.
type Config struct {
	// Auth says who makes each request. Give [Loopback] for no authentication.
	Auth Auth
	// Hosts are the names by which browsers reach the console, such as "ops.example.com". Ports do not
	// count, and localhost and IP addresses always pass. Any other Host is refused, which stops DNS
	// rebinding. "*" allows all, for use behind a proxy that checks.
	Hosts []string
	// HidePayloads keeps payloads, messages' keys and headers, inputs, results, responses and error
	// text out of every page and of the JSON.
	HidePayloads bool
	// Timeout bounds the reads of one request. Zero means 10s.
	Timeout time.Duration
	// ChangeTimeout bounds a change, which goes on even if the browser stops waiting. What a bulk
	// change has done by then stays done. Zero means 10 minutes.
	ChangeTimeout time.Duration
	// Logger gets each change and each failure, without users' content. Nil means [slog.Default].
	Logger *slog.Logger
}

type handler struct {
	cfg     Config
	fleet   *admin.Fleet
	hosts   hostSet
	origins http.CrossOriginProtection

	verifications verifyRuns
	surveys       surveys
	searches      searchRuns
}

// New returns a console for databases, each of which needs a name of its own. It does not touch them.
//
// The handler works under any prefix that ends in a slash, whether or not the prefix is stripped.
func New(cfg Config, databases ...*admin.Admin) (http.Handler, error) {
	if len(databases) == 0 || slices.Contains(databases, nil) {
		return nil, errors.New("console: give at least one database, and none that is nil")
	}
	fleet, err := admin.FleetOf(databases...)
	if err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	return NewFleet(cfg, fleet)
}

// NewFleet is [New] for outboxes that come and go. Each request sees the fleet as it then is.
// If that has patterns, the caller runs [admin.Fleet.Run].
func NewFleet(cfg Config, fleet *admin.Fleet) (http.Handler, error) {
	switch {
	case cfg.Auth == nil:
		return nil, errors.New("console: choose how users are authenticated: set Config.Auth to your own function, or to console.Loopback")
	case fleet == nil:
		return nil, errors.New("console: the fleet is nil")
	case cfg.Timeout < 0 || cfg.ChangeTimeout < 0:
		return nil, errors.New("console: a timeout cannot be negative")
	}
	hosts, err := newHostSet(cfg.Hosts)
	if err != nil {
		return nil, err
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, 10*time.Second)
	cfg.ChangeTimeout = cmp.Or(cfg.ChangeTimeout, 10*time.Minute)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return &handler{cfg: cfg, fleet: fleet, hosts: hosts}, nil
}

type route struct{ get, post func(*request) error }

// A route is known by the end of the path, whatever comes before it. So no name in pageRoutes is
// also in apiRoutes: the prefix itself may end in /api/.
var pageRoutes = map[string]route{
	"":            {get: overviewPage},
	"queue":       {get: queuePage},
	"list":        {get: listPage},
	"item":        {get: itemPage},
	"message":     {get: messagePage},
	"operation":   {get: operationPage},
	"download":    {get: download},
	"fixture":     {get: downloadFixture},
	"search":      {get: searchPage},
	"audit":       {get: auditPage},
	"checks":      {get: checksPage},
	"verify":      {get: verifyPage},
	"history":     {get: historyPage},
	"adopt":       {get: adoptPage, post: submitAdoption},
	"confirm":     {get: confirmPage, post: submitChange},
	"console.css": {get: assets["console.css"].serve},
	"console.js":  {get: assets["console.js"].serve},
	"icon.svg":    {get: assets["icon.svg"].serve},
}

func findRoute(hr *http.Request) (rt route, isAPI bool) {
	dir, name := path.Split("/" + hr.URL.Path)
	if rt, ok := apiRoutes[name]; ok && strings.HasSuffix(dir, "/api/") {
		return rt, true
	}
	// Only a ServeMux tells the prefix. Without one, "api/" may be part of it, so a browser still gets its page.
	_, prefix, _ := strings.Cut(hr.Pattern, "/")
	underAPI := strings.Contains("/"+strings.TrimPrefix(hr.URL.Path, "/"+prefix)+"/", "/api/")
	rt, isPage := pageRoutes[name]
	if _, isAsset := assets[name]; isAsset || !underAPI || isPage && strings.Contains(hr.Header.Get("Accept"), "text/html") {
		return rt, false
	}
	return route{}, true
}

func (h *handler) ServeHTTP(w http.ResponseWriter, hr *http.Request) {
	setSecurityHeaders(w.Header())
	rt, isAPI := findRoute(hr)
	ctx, cancel := context.WithTimeout(hr.Context(), h.cfg.Timeout)
	defer cancel()
	r := &request{Request: hr.WithContext(ctx), h: h, w: w, api: isAPI, fleet: scope{h.fleet.Members(), h.fleet.Unsearched()}}
	_, r.page = path.Split("/" + hr.URL.Path)
	if err := r.serve(rt); err != nil {
		r.fail(err)
	}
}

func (r *request) serve(rt route) error {
	if !r.h.hosts.allows(r.Host) {
		return refusef(http.StatusMisdirectedRequest, "This console does not answer to the name %q. If it should, add that to --host, or to Config.Hosts.", hostName(r.Host))
	}
	if r.h.origins.Check(r.Request) != nil {
		return refusef(http.StatusForbidden, "A page of another origin sent this request, so nothing was changed.")
	}
	if r.Body != nil {
		r.Body = http.MaxBytesReader(r.w, r.Body, maxBody)
	}
	watched := &watchedWriter{ResponseWriter: r.w}
	if r.user, r.known = r.h.cfg.Auth(watched, r.Request); !r.known {
		if watched.answered {
			return nil
		}
		return refusef(http.StatusUnauthorized, "Sign in to use this console.")
	}
	var err error
	if r.Form, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return refusef(http.StatusBadRequest, "The address is malformed: %v.", err)
	}
	switch reads := r.Method == http.MethodGet || r.Method == http.MethodHead; {
	case rt.get == nil && rt.post == nil && r.api:
		return refusef(http.StatusNotFound, "The API has no such route, only: %s.", strings.Join(sortedKeys(apiRoutes), ", "))
	case rt.get == nil && rt.post == nil:
		return refusef(http.StatusNotFound, "There is no such page.")
	case reads && r.lacksSlash() != "":
		return r.redirect(r.lacksSlash())
	case reads && rt.get != nil:
		return rt.get(r)
	case r.Method == http.MethodPost && rt.post != nil:
		if err := r.requireOperator(); err != nil {
			return err
		}
		return rt.post(r)
	}
	r.w.Header().Set("Allow", rt.methods())
	return refusef(http.StatusMethodNotAllowed, "This address takes only %s.", rt.methods())
}

func (rt route) methods() string {
	var methods []string
	if rt.get != nil {
		methods = append(methods, http.MethodGet, http.MethodHead)
	}
	if rt.post != nil {
		methods = append(methods, http.MethodPost)
	}
	return strings.Join(methods, ", ")
}

// lacksSlash returns where to go if the browser asked for the prefix without its final slash,
// from where relative links would lead out of the console.
func (r *request) lacksSlash() string {
	asked, _, _ := strings.Cut(r.RequestURI, "?")
	if r.URL.Path != "" || asked == "" || strings.HasSuffix(asked, "/") {
		return ""
	}
	return strings.TrimSuffix("./"+path.Base(asked)+"/?"+r.URL.RawQuery, "?")
}
