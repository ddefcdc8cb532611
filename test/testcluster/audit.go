package testcluster

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const auditLog = "audit.log"

// Only deletes are logged with their bodies, which hold the options and never
// a Secret's data.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Request, verbs: [delete, deletecollection]}
- {level: Metadata, verbs: [create, update, patch]}
`

// AuditEntry is one mutating request, as the API server recorded it.
type AuditEntry struct {
	Verb string
	// User authenticated. Impersonated, if set, is who it acted as.
	User, Impersonated string
	UserAgent          string
	Object             AuditObject
	Code               int
	DryRun             bool
	// DeleteOptions is nil unless the request was a delete with a body.
	DeleteOptions *metav1.DeleteOptions
	// Time is when the request arrived, and Answered when it ended.
	Time, Answered time.Time
}

// AuditObject is what a request addressed. For a Namespace, the API server
// repeats the name in Namespace.
type AuditObject struct {
	Group       string `json:"apiGroup"`
	Version     string `json:"apiVersion"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource"`
	Namespace   string `json:"namespace"`
	Name        string `json:"name"`
}

// Audit returns the mutating requests so far, in the order in which they
// ended. The API server logs a request as it answers, so an entry can trail
// its effect by a moment: Await one that must be there.
func (c *Cluster) Audit() ([]AuditEntry, error) {
	if !c.options.Audit {
		return nil, errors.New("read the audit log: start the cluster with Options.Audit")
	}
	file, err := os.Open(c.path(auditLog))
	if err != nil {
		return nil, fmt.Errorf("read the audit log: %w", err)
	}
	defer func() { _ = file.Close() }() // Nothing was written.
	var entries []AuditEntry
	lines := bufio.NewReader(file)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return entries, nil // An unfinished line is still being written.
		}
		if err != nil {
			return nil, fmt.Errorf("read the audit log: %w", err)
		}
		entry, err := parseAuditEntry(line)
		if err != nil {
			return nil, fmt.Errorf("read line %d of the audit log: %w", len(entries)+1, err)
		}
		entries = append(entries, entry)
	}
}

func parseAuditEntry(line []byte) (AuditEntry, error) {
	var event struct {
		Verb, RequestURI, UserAgent              string
		User, ImpersonatedUser                   struct{ Username string }
		ObjectRef                                AuditObject
		ResponseStatus                           struct{ Code int }
		RequestObject                            *metav1.DeleteOptions
		RequestReceivedTimestamp, StageTimestamp time.Time
	}
	if err := json.Unmarshal(line, &event); err != nil {
		return AuditEntry{}, err
	}
	uri, err := url.ParseRequestURI(event.RequestURI)
	if err != nil {
		return AuditEntry{}, err
	}
	dryRunInBody := event.RequestObject != nil && len(event.RequestObject.DryRun) > 0
	return AuditEntry{
		Verb:          event.Verb,
		User:          event.User.Username,
		Impersonated:  event.ImpersonatedUser.Username,
		UserAgent:     event.UserAgent,
		Object:        event.ObjectRef,
		Code:          event.ResponseStatus.Code,
		DryRun:        uri.Query().Has("dryRun") || dryRunInBody,
		DeleteOptions: event.RequestObject,
		Time:          event.RequestReceivedTimestamp,
		Answered:      event.StageTimestamp,
	}, nil
}
