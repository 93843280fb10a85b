// Package admin is what an operator can ask and do. The postroom command and the console both call it.
//
// It needs only the database; a Kafka client adds lag and checks of topics. It records decisions,
// and the running relay, consumers and workers carry them out.
//
// A [Case] is a parked or held message, an operation, a conflict, a flood, a gap or ignored messages. [Admin.Groups] and
// [Admin.Cases] list those that need a person, [Admin.Case] shows one, and [Admin.Act] changes them.
//
// # Guarantees
//
// NoSilence: whatever is stuck shows in [Admin.Status], with the cause and the next step.
//
// Audited: a change commits together with its entry in the audit log, which says who and why,
// or not at all.
//
// AsPreviewed: given a dry run's [Outcome.At] as [Intent.Seen], a change touches only the cases that the
// dry run counted, and only if they are still in that state. A discard frees no message that it has yet to
// reach, wherever it stops. An [Outcome] counts only what has committed, and says what is unknown.
//
// Accounted: for a topic and a stretch of time, [Verify] shows that each published message is in Kafka, and what each
// consumer did with it. What it cannot check, it names and does not pass.
//
// NeverAll: a change with an empty [Filter] is refused.
//
// StableJSON: the JSON of these types only ever gains fields. A list is never null, a time is
// RFC 3339 in UTC or null, and [Bytes] survive whatever they hold.
//
// # Limits
//
// A bulk change commits in batches, so an error can leave it partly done; its [Outcome] says how far
// it got, and repeating it does the rest. A dry run takes no locks and needs no right to write, so the
// real run can change fewer cases than it counted. AsPreviewed needs the database's clock not to be set back
// between the two. The audit log refuses changes from every role, but its table's owner can drop it.
package admin

// This package holds the public types and the rules, and no SQL: every statement is in the store that owns its table,
// and a test fails if one appears here.
//
// The files:
//
//   - admin.go, action.go, case.go, bytes.go: Admin, its errors, and the basic types.
//   - fleet.go, ask.go, failure.go: many outboxes: finding them, asking them side by side, and grouping their errors.
//   - sweep.go, fleet_alerter.go, fleet_meter.go: the loop that visits them all in the background, for alerts and for gauges.
//   - kind.go, kind_*.go: the caseKind interface, and each kind's rules.
//   - filter.go, list.go, detail.go, timeline.go, export.go: finding and showing cases.
//   - act.go, saved_text.go: the actions' arguments; decoding a payload that an editor saved.
//   - change.go, as_of.go, plan.go, bulk.go, outcome.go: a change of cases: its intent, its time, its plan,
//     its batches and its outcome.
//   - follow.go, delays.go, explain.go: what became of a change, what keeps a case from going on, and which part made a call fail.
//   - single.go, pause.go, replay.go: a change of one topic, consumer or replay.
//   - adopt.go, aside.go, history.go: adopting a database, the messages that it sets aside, and the history's status.
//   - effects*.go: the search along causes, what lacks causes, and what stays unreached.
//   - erase.go, erase_plan.go: erasing what that search finds.
//   - trace*.go, internal/ranges: one story. trace.go hands leads between the databases and Kafka, trace_database.go and
//     trace_scan.go read those, trace_explain.go says why a message waits, and trace_journey.go puts it together.
//   - flow.go: what connects the parts, for the console's map.
//   - status.go, lag.go, problems.go, measure.go, counts.go, audit.go: the status, what is stuck, gauges,
//     charts and the audit log.
//   - verification.go, verify*.go: a verification's result; its steps, its reads of Kafka and of consumers, its report
//     and its schedule. The comparison itself is in internal/account, without I/O.
//   - doctor*.go: checks of the server, the privileges and Kafka.
//   - alerter.go, alert*.go: the alerter's loop; gathering, composing and posting alerts.
