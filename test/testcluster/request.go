package testcluster

import (
	"net/http"
	"strings"
)

// DryRun is the Verb of any request that is only a dry run.
const DryRun = "dry-run"

// Request is an HTTP request in Kubernetes' terms. As a pattern, its empty
// fields match anything.
type Request struct {
	// Verb is as in RBAC: get, list, watch, create, update, patch, delete or
	// deletecollection. Discovery is a get with no Resource. A request with
	// dryRun in its query changes nothing, and has the verb DryRun instead.
	Verb                         string
	Group, Resource, Subresource string
	Namespace, Name              string
	Path                         string
}

// Matches reports whether r agrees with every field that pattern sets.
func (r Request) Matches(pattern Request) bool {
	is := func(got, want string) bool { return want == "" || got == want }
	return is(r.Verb, pattern.Verb) && is(r.Group, pattern.Group) &&
		is(r.Resource, pattern.Resource) && is(r.Subresource, pattern.Subresource) &&
		is(r.Namespace, pattern.Namespace) && is(r.Name, pattern.Name) && is(r.Path, pattern.Path)
}

// ParseRequest says what an HTTP request asks of the API server.
func ParseRequest(r *http.Request) Request {
	request := Request{Verb: strings.ToLower(r.Method), Path: r.URL.Path}
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		request.Group = parts[1]
		parts = parts[3:]
	default:
		return request
	}
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		request.Namespace = parts[1]
		parts = parts[2:]
	}
	parts = append(parts, "", "")
	request.Resource = parts[0]
	request.Name = parts[1]
	request.Subresource = parts[2]

	watch := r.URL.Query().Get("watch")
	switch {
	case r.URL.Query().Has("dryRun"):
		request.Verb = DryRun
	case r.Method == http.MethodPost:
		request.Verb = "create"
	case r.Method == http.MethodPut:
		request.Verb = "update"
	case r.Method == http.MethodDelete && request.Name == "":
		request.Verb = "deletecollection"
	case r.Method == http.MethodGet && (watch == "true" || watch == "1"):
		request.Verb = "watch"
	case r.Method == http.MethodGet && request.Name == "":
		request.Verb = "list"
	}
	return request
}
