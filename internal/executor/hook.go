package executor

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// hook is an object that an uninstall creates. Each change of its phase is stored before it goes on,
// so a job that restarts picks the hook up, and does not run it twice.
type hook struct {
	*item
	// made is the object that it makes. Once the job has deleted that, its Pods are stragglers.
	made *object
	// resumed says that an earlier process may have created it.
	resumed bool

	// These are set when its preparation begins. during is that preparation's phaseToken.
	definition  manager.Hook
	preparation *preparation
	during      phaseToken
}

func (*hook) transitions() transitions { return hookTransitions }

func (s *State) noteHookObject(h *hook) {
	// An object that was there already may be in the job in its own right.
	if h.uid() != "" && s.byUID[h.uid()] == nil {
		s.byUID[h.uid()] = h.made
	}
}

// sendForHook is sendBy for a request whose answer matters only while the hook's preparation goes on.
func (s *State) sendForHook(h *hook, deadline time.Time, r Request, handle func(Answer)) {
	during := h.during
	s.sendBy(deadline, r, func(a Answer) {
		if during.isCurrent() {
			handle(a)
		}
	})
}

// hookDeadline gives a hook that is resumed past its deadline the time for one more read.
func (s *State) hookDeadline(h *hook) time.Time {
	return latest(h.deadline(), s.now.Add(minRequestTime))
}

// storeHook goes on with a hook's event once the hook is stored.
func (s *State) storeHook(h *hook) {
	s.save(h.item)
	s.afterCommit(laterIfCurrent(h.preparation, s.continueHooks))
}

func (s *State) runHook(h *hook) {
	switch {
	case h.Phase == waiting:
		s.startClock(h.item, s.now)
		s.report(h.item, creating, "running as a "+string(h.preparation.hookEvent())+" hook")
		s.storeHook(h)
	case h.Phase == creating:
		s.diagnoseIfStuck(h.item)
		s.sendForHook(h, s.hookDeadline(h), &GetBody{Ref: h.ref}, func(a Answer) { s.onReadBeforeCreating(h, a) })
	case h.definition.Runs:
		s.diagnoseIfStuck(h.item)
		uid := h.uid()
		hasEnded := func(live *snapshot.Object) bool { return isGone(live, uid) || hasFinished(live) }
		s.sendForHook(h, s.hookDeadline(h), &Await{Ref: h.ref, Until: hasEnded}, func(a Answer) { s.onHookEnded(h, a) })
	default:
		s.onHookRan(h)
	}
}

// runMark tells the object that this job has made for a hook from any other of its name.
func (s *State) runMark(h *hook) string { return fmt.Sprint(s.record.GetUid(), "-", h.index()) }

func (s *State) isOwnHookObject(h *hook, live *snapshot.Object) bool {
	return live != nil && live.Annotations[manager.HookRunKey] == s.runMark(h)
}

func (s *State) onReadBeforeCreating(h *hook, a Answer) {
	existing := a.Live
	switch {
	case a.Err != nil, s.isOwnHookObject(h, existing):
		s.onHookCreated(h, a)
	case existing == nil && h.resumed && h.definition.Ephemeral:
		const message = "teardown was restarted, and cannot tell whether this Job, which removes itself, has run: " +
			"retry to run it"
		s.onHookCreated(h, Answer{Err: errors.New(message)})
	case existing != nil && (h.definition.DeleteBefore || isFailedRun(existing)):
		s.removeHookObject(h, existing.UID, s.hookDeadline(h), func(keptBecause string, err error) {
			s.onEarlierRunRemoved(h, existing, keptBecause, err)
		})
	default:
		s.createHook(h, existing)
	}
}

// isFailedRun reports whether an object is another job's failed run of a hook.
// Left in place, it would fail every retry.
func isFailedRun(live *snapshot.Object) bool {
	return live.Annotations[manager.HookRunKey] != "" && workloadOf(live).Failed
}

func (s *State) onEarlierRunRemoved(h *hook, existing *snapshot.Object, keptBecause string, err error) {
	switch {
	case err != nil:
		s.onHookCreated(h, Answer{Err: err})
	case keptBecause == "":
		s.createHook(h, nil)
	case h.definition.Runs:
		s.onHookCreated(h, Answer{Err: errors.New("an earlier one is in its way, and is " + keptBecause)})
	default:
		s.onHookCreated(h, Answer{Live: existing})
	}
}

func (s *State) createHook(h *hook, existing *snapshot.Object) {
	body, err := h.definition.Body(s.runMark(h))
	switch {
	case err != nil:
		s.onHookCreated(h, Answer{Err: err})
	case existing != nil:
		// Helm 3 would fail here, and Helm 4 updates it.
		applyBody := func(*snapshot.Object) (snapshot.Patch, error) { return body, nil }
		update := &Edit{Ref: h.ref, UID: existing.UID, Change: applyBody}
		s.sendForHook(h, s.hookDeadline(h), update, func(a Answer) { s.onHookCreated(h, a) })
	default:
		// Helm 3 creates a hook this way, which accepts all that Helm 4's server-side apply does, and more.
		s.sendForHook(h, s.hookDeadline(h), &Create{Ref: h.ref, Body: body}, func(a Answer) { s.onCreateAnswered(h, a) })
	}
}

func (s *State) onCreateAnswered(h *hook, created Answer) {
	if created.Err == nil || kube.Classify(created.Err) != kube.Conflict {
		s.onHookCreated(h, created)
		return
	}
	// The answer to an earlier attempt may have been lost. If this read fails, the conflict stands.
	s.sendForHook(h, s.hookDeadline(h), &GetBody{Ref: h.ref}, func(read Answer) {
		if s.isOwnHookObject(h, read.Live) {
			created = read
		}
		s.onHookCreated(h, created)
	})
}

func (s *State) onHookCreated(h *hook, a Answer) {
	if a.Err != nil {
		s.failHook(h, failed, "the hook could not be created: "+a.Err.Error(), a.Err)
		return
	}
	h.Resource.Uid = a.Live.UID
	s.noteHookObject(h)
	s.enter(h.item, hookRunning)
	s.storeHook(h)
}

func isGone(live *snapshot.Object, uid string) bool { return live == nil || live.UID != uid }

func hasFinished(live *snapshot.Object) bool {
	return workloadOf(live).Succeeded || workloadOf(live).Failed
}

func workloadOf(live *snapshot.Object) *snapshot.Workload {
	workload, _ := live.Body.(*snapshot.Workload)
	return cmp.Or(workload, &snapshot.Workload{})
}

func (s *State) onHookEnded(h *hook, a Answer) {
	gone := isGone(a.Live, h.uid())
	switch {
	case a.Err != nil:
		s.failHook(h, unverified, plan.Unreadable(h.ref, a.Err), nil)
	// Helm too takes a Job that has removed itself to have finished.
	case gone && h.definition.Ephemeral:
		s.onHookRan(h)
	case gone:
		s.failHook(h, unverified, "the hook was deleted before it was seen to finish", nil)
	case workloadOf(a.Live).Failed:
		s.failHook(h, failed, "the hook failed: "+workloadOf(a.Live).Problem, nil)
	case !hasFinished(a.Live):
		s.failHook(h, timedOut, "the hook had not finished after "+h.Timeout.AsDuration().String(), nil)
	default:
		s.onHookRan(h)
	}
}

func (s *State) onHookRan(h *hook) {
	h.Accepted = true
	s.enter(h.item, ran)
	s.setBlockers(h.item, nil)
	s.storeHook(h)
}

// failHook explains a hook's failure, and then applies its delete policy. requestErr is set if a request failed.
func (s *State) failHook(h *hook, outcome Phase, reason string, requestErr error) {
	during := h.during
	read := &Read{Options: tolerateErrors}
	subject := diagnose.Subject{Ref: h.ref, Err: requestErr, Hook: requestErr == nil, Final: true}
	read.explain(subject, func(found diagnose.Finding) {
		end := func() {
			h.Resource.Blockers = found.Blockers
			s.report(h.item, outcome, reason)
			s.storeHook(h)
		}
		switch {
		case !during.isCurrent():
		case h.uid() == "" || !h.definition.DeleteOnFailure:
			end()
		default:
			s.removeHookObject(h, h.uid(), s.now.Add(h.Timeout.AsDuration()), func(keptBecause string, err error) {
				if keptBecause == "" && err == nil {
					// It is no leftover.
					h.Resource.Uid = ""
				}
				end()
			})
		}
	})
	s.sendRead(read)
}

// cleanUpHook applies the delete policy of a hook that has succeeded.
func (s *State) cleanUpHook(h *hook) {
	end := func(outcome Phase, reason string) {
		s.finish(h.item, outcome, reason)
		s.storeHook(h)
	}
	if !h.definition.DeleteOnSuccess {
		end(kept, "the hook ran, and its delete policy leaves it")
		return
	}
	s.removeHookObject(h, h.uid(), s.now.Add(h.Timeout.AsDuration()), func(keptBecause string, err error) {
		switch {
		case err != nil:
			s.failHook(h, failed, "the hook ran, but could not be deleted: "+err.Error(), err)
		case keptBecause != "":
			end(kept, "the hook ran, and is "+keptBecause)
		default:
			h.Proof = storev1.Step_BY_NOT_FOUND
			// The final verification then scans for its Pods.
			s.scopeOf(h.ref.Scope()).hadHooks = true
			s.noteDeletion(h.item)
			end(deleted, "the hook ran")
		}
	})
}

// removeHookObject deletes an object of a hook's name and sees it go, unless something keeps it.
func (s *State) removeHookObject(h *hook, uid string, deadline time.Time, then func(keptBecause string, err error)) {
	rules := s.rules
	whyKept := func(live *snapshot.Object) string {
		if live.Is(snapshot.Namespace) {
			return "a Namespace, which is deleted only by a plan that has checked its contents"
		}
		return keep.Check(rules.Ruling, live, nil).String()
	}
	deletion := &DeleteIf{Ref: h.ref, UID: uid, Wanted: func(live *snapshot.Object) bool { return whyKept(live) == "" }}
	s.sendForHook(h, deadline, deletion, func(a Answer) {
		switch {
		case a.Err != nil || a.Live == nil:
			then("", a.Err)
		case !a.Live.Terminating() && whyKept(a.Live) != "":
			then(whyKept(a.Live), nil)
		default:
			s.awaitHookObjectGone(h, uid, deadline, func(err error) { then("", err) })
		}
	})
}

func (s *State) awaitHookObjectGone(h *hook, uid string, deadline time.Time, then func(error)) {
	request := &Await{Ref: h.ref, Until: func(live *snapshot.Object) bool { return isGone(live, uid) }}
	s.sendForHook(h, deadline, request, func(a Answer) {
		if a.Err == nil && !isGone(a.Live, uid) {
			a.Err = fmt.Errorf("%s is still there", h.ref)
		}
		then(a.Err)
	})
}
