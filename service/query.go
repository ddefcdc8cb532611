package service

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// routeParameters holds the query parameters of each route. The gateway silently
// ignores any other, so without a check `?dryRun=true` would really delete.
type routeParameters map[string][]string

// queryParameters reads the routes from the API's definition. A request's
// field is a parameter unless the path or the body carries it.
func queryParameters() routeParameters {
	routes := routeParameters{}
	methods := v1.File_teardown_v1_service_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		rule, _ := proto.GetExtension(methods.Get(i).Options(), annotations.E_Http).(*annotations.HttpRule)
		method, path := routeOf(rule)
		route := method + " " + strings.ReplaceAll(path, "}", "=*}")
		fields := methods.Get(i).Input().Fields()
		for j := range fields.Len() {
			name := string(fields.Get(j).Name())
			inBody := rule.GetBody() == "*" || rule.GetBody() == name
			inPath := strings.Contains(path, "{"+name+"}")
			if !inBody && !inPath {
				routes[route] = append(routes[route], fields.Get(j).JSONName())
			}
		}
	}
	return routes
}

func routeOf(rule *annotations.HttpRule) (method, path string) {
	switch {
	case rule.GetPost() != "":
		return http.MethodPost, rule.GetPost()
	case rule.GetDelete() != "":
		return http.MethodDelete, rule.GetDelete()
	default:
		return http.MethodGet, rule.GetGet()
	}
}

func (p routeParameters) check(r *http.Request) error {
	if r.URL.RawQuery == "" {
		return nil
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return invalid("", fmt.Sprintf("the query string is malformed: %v", err))
	}
	pattern, _ := runtime.HTTPPattern(r.Context())
	known := p[r.Method+" "+pattern.String()]
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if isParameter(known, name) {
			continue
		}
		if len(known) == 0 {
			return invalid(name, "unknown query parameter: this route takes none")
		}
		return invalid(name, "unknown query parameter: this route takes "+strings.Join(known, ", "))
	}
	return nil
}

// isParameter accepts the two spellings that the gateway does: pageSize and page_size.
func isParameter(known []string, name string) bool {
	snakeCase := name == strings.ToLower(name) && !slices.Contains(strings.Split(name, "_"), "")
	return slices.Contains(known, name) || snakeCase && slices.Contains(known, jsonName(name))
}
