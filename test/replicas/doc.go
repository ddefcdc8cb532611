// Package replicas tests teardownd as a platform team runs it: several processes
// on one PostgreSQL, for two real control planes.
package replicas
