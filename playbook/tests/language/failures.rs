use serde_json::{Value, json};

use crate::world::{Ended, World, run};

fn details(ended: &Ended) -> Value {
    serde_json::from_str(&ended.error().details).unwrap()
}

#[test]
fn a_failed_job_keeps_its_place_for_a_retry_or_a_skip() {
    let steps = "
- for_each:
    items: [a, b]
    body:
      - log: before ${{ item }}
      - { name: send, call: { handler: down, input: '${{ item }}' }, output: sent }
      - log: sent ${{ sent }}";
    let mut world = World::with_outages(2);
    let failed = world.run(steps, "");
    let failed_again = world.retry(&failed);
    assert_eq!([&failed.0.step, &failed_again.0.step], ["send", "send"]);
    assert_eq!(world.skip(&failed_again, r#""by hand""#).output(), "null");
    assert_eq!(world.log, ["before a", "sent by hand", "before b", "sent b"]);
    assert_eq!(world.inputs(), ["a", "a", "b"]);
}

#[test]
fn a_failed_retry_is_retried_whole() {
    let mut world = World::with_outages(2);
    let failed = world.run("[log: first, retry: { attempts: 2, body: [log: in, call: { handler: down }] }]", "");
    assert_eq!(failed.0.step, "steps[1].retry");
    assert_eq!(world.retry(&failed).output(), "null");
    assert_eq!(world.log, ["first", "in", "in", "in"]);
}

#[test]
fn the_outermost_try_that_has_cleaned_up_is_retried_whole_from_the_variables_before_it() {
    let steps = "
- set: { opened: 0 }
- name: outer
  try:
    body:
      - set: { opened: '${{ opened + 1 }}' }
      - log: open ${{ opened }}
      - try: { body: [call: { handler: down }], catch: [throw: '${{ error }}'] }
    finally: [log: close]
- log: done";
    let mut world = World::with_outages(1);
    let failed = world.run(steps, "");
    assert_eq!((failed.0.step.as_str(), failed.error().details.as_str()), ("outer", ""));
    world.retry(&failed).output();
    assert_eq!(world.log, ["open 1", "close", "open 1", "close", "done"]);
    world.log.clear();
    world.skip(&failed, "").output();
    assert_eq!(world.log, ["done"]);
}

#[test]
fn finally_runs_after_success_a_caught_error_and_each_jump() {
    let steps = "
- for_each:
    items: [ok, throw, continue, break, never]
    body:
      - try:
          body:
            - if: { condition: item == 'throw', then: [throw: { message: oops }] }
            - if: { condition: item == 'continue', then: [continue] }
            - if: { condition: item == 'break', then: [break] }
          catch: [log: 'caught ${{ error.type }}']
          finally: [log: '${{ item }}']
      - log: next
- try: { body: [return: 1], finally: [log: last] }";
    let (ended, world) = run(steps);
    assert_eq!(ended.output(), "1");
    assert_eq!(world.log, ["ok", "next", "caught Exception", "throw", "next", "continue", "break", "last"]);
}

#[test]
fn an_error_in_catch_or_finally_goes_outward_with_the_first_in_its_details() {
    let cause = json!({ "type": "First", "message": "one", "details": null, "business": false });
    for handler in ["catch", "finally"] {
        let inner = format!(
            "try: {{ body: [throw: {{ type: First, message: one }}], {handler}: [throw: {{ type: Second, details: {{ a: 1 }} }}] }}"
        );
        let (ended, _) = run(&format!("[{inner}]"));
        assert_eq!((ended.error().r#type.as_str(), details(&ended)), ("Second", json!({ "a": 1, "cause": cause })));
        let (ended, _) =
            run(&format!("[try: {{ body: [{inner}], catch: [return: '${{{{ error.details.cause.type }}}}'] }}]"));
        assert_eq!(ended.output(), r#""First""#);
    }
}

#[test]
fn a_faulty_catch_still_runs_finally() {
    let (ended, world) = run("[try: { body: [throw: {}], catch: [log: '${{ error.nope }}'], finally: [log: closed] }]");
    assert_eq!((ended.error().r#type.as_str(), &world.log[0][..]), ("ExpressionError", "closed"));
}

#[test]
fn an_error_in_finally_never_replaces_a_business_error() {
    let (ended, world) =
        run("[try: { body: [throw: { business: true, message: empty }], finally: [throw: { message: stuck }] }]");
    assert_eq!(ended.error(), run("[throw: { type: BusinessRuleException, message: empty }]").0.error());
    assert_eq!(world.log, ["'finally' failed too (Exception): stuck"]);
}

#[test]
fn a_rethrow_changes_nothing() {
    let retry = "retry: { attempts: 2, body: [throw: { type: Busy, message: later, details: [1] }] }";
    let (rethrown, _) = run(&format!("[try: {{ body: [{retry}], catch: [throw: '${{{{ error }}}}'] }}]"));
    let (uncaught, _) = run(&format!("[{retry}]"));
    assert_eq!((rethrown.error(), &rethrown.0.message), (uncaught.error(), &uncaught.0.message));
}

#[test]
fn an_expression_error_is_retried_and_caught_like_any_other() {
    let (ended, world) = run(
        "[try: { body: [retry: { attempts: 2, body: [log: x, log: '${{ input.a }}'] }], catch: [return: '${{ error.type }}'] }]",
    );
    assert_eq!((ended.output(), world.log.len()), (r#""ExpressionError""#, 2));
}

#[test]
fn variables_past_the_checkpoint_limit_fail_their_step_and_name_the_largest() {
    let steps = "[set: { page: '${{ input + input }}' }, { name: copy, set: { small: 1, copy: '${{ input }}' } }, return: '${{ size(page) }}']";
    let mut world = World::default();
    let failed = world.run(steps, &format!("\"{}\"", "x".repeat(400_000)));
    assert_eq!((failed.error().r#type.as_str(), failed.0.step.as_str()), ("LimitExceeded", "copy"));
    assert!(failed.error().message.ends_with("the largest is 'page', at 800002 bytes"), "{}", failed.error().message);
    assert_eq!(world.skip(&failed, "").output(), "800000");
}

#[test]
fn details_stay_json_however_long_the_errors_are() {
    let throw = "throw: { message: '${{ input }}', details: ['${{ input }}'] }";
    let steps = format!("[try: {{ body: [{throw}], catch: [throw: {{ type: B, details: '${{{{ input }}}}' }}] }}]");
    let ended = World::default().run(&steps, &json!("\u{1}é".repeat(9_000)).to_string());
    assert!(ended.error().details.len() <= 8 << 10);
    assert_eq!(details(&ended)["cause"]["type"], "Exception");
}
