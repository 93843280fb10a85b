// Package console serves the operator's pages and JSON API as an [http.Handler]: what is stuck in
// one or more databases, why, and the actions that fix it.
//
// It keeps only recent answers, and reaches the databases only through package admin, so any number
// of copies can run. An action only records a decision: the application's workers carry it out.
//
// # Guarantees
//
// NoSilence: whatever is stuck shows on the overview or in the queue, with its cause and the next
// step. A database that does not answer is named as such, and hides no other.
//
// A change is previewed, needs a reason, and goes into the audit log under the user's name. It touches
// only cases that are as they were at the preview, so a form that is sent twice acts once.
//
// Every request passes [Config.Auth] and a check of its Host, and a change also a check of its origin.
// Stored text is only ever shown as text. Pages load nothing from elsewhere, and need no JavaScript.
//
// # Limits
//
// A role covers all of a console's databases. Hiding payloads does not hide ids, names, references or
// people's reasons. The handler does not encrypt: serve it over TLS. Other pages of the same origin
// can do whatever their visitor can do here.
package console
