use serde_json::json;

use crate::world::{World, run};

fn items(count: usize) -> String {
    json!({ "site": "s", "items": (0..count).map(|i| json!({ "i": i, "pad": "x".repeat(60) })).collect::<Vec<_>>() })
        .to_string()
}

#[test]
fn break_and_continue_act_on_the_nearest_loop() {
    let steps = "
- set: { n: 0 }
- while:
    condition: n < 3
    body:
      - set: { n: '${{ n + 1 }}' }
      - if: { condition: n == 2, then: [continue] }
      - for_each: { items: [a, b], as: letter, body: [log: '${{ n }}${{ letter }}', break] }";
    assert_eq!(run(steps).1.log, ["1a", "3a"]);
}

#[test]
fn a_loop_keeps_its_list_when_its_body_changes_the_variable() {
    let steps = "[set: { todo: [1, 2] }, for_each: { items: '${{ todo }}', body: [set: { todo: [] }, delay: 1, log: '${{ item }}'] }]";
    let mut world = World::default();
    world.serialises = true;
    world.run(steps, "").output();
    assert_eq!(world.log, ["1", "2"]);
}

#[test]
fn a_parallel_loop_runs_so_many_at_a_time_and_lists_what_each_returned() {
    let steps = "
- set: { n: 10 }
- for_each:
    items: [1, 2, 3, 4, 5]
    parallel: 2
    body:
      - if: { condition: item == 2, then: [continue] }
      - set: { n: '${{ n * item }}' }
      - return: ${{ n }}
  output: all
- return: ${{ all + [n] }}";
    let (ended, world) = run(steps);
    assert_eq!((ended.output(), world.most_open), ("[10,null,30,40,50,10]", 2));
    assert_eq!(
        run("[{ for_each: { items: [], parallel: 2, body: [] }, output: all }, return: '${{ all }}']").0.output(),
        "[]"
    );
}

#[test]
fn a_failed_item_cancels_the_rest_and_a_retry_runs_only_the_unfinished() {
    let steps = "
- for_each:
    items: [1, 2, 3, 4]
    parallel: 2
    body:
      - call: { handler: '${{ item == 2 ? \"down\" : \"echo\" }}', input: '${{ item }}' }
      - return: ${{ item }}
  output: all
- return: ${{ all }}";
    let mut world = World::with_outages(1);
    let failed = world.run(steps, "");
    assert_eq!((failed.error().r#type.as_str(), failed.0.step.as_str()), ("Outage", "steps[0].for_each"));
    assert_eq!(world.inputs(), ["1", "2"]);
    assert_eq!(world.retry(&failed).output(), "[1,2,3,4]");
    assert_eq!(world.inputs(), ["1", "2", "2", "3", "4"]);
}

#[test]
fn break_in_a_parallel_loop_starts_no_further_item() {
    let (ended, world) = run("[for_each: { items: [1, 2, 3, 4], parallel: 2, body: [log: '${{ item }}', break] }]");
    assert_eq!((ended.output(), &world.log[..]), ("null", &["1", "2"].map(String::from)[..]));
}

#[test]
fn what_a_loop_sends_for_each_item_does_not_grow_with_its_list() {
    let call = "call: { handler: echo, local: true, input: '${{ [input.site, item.i] }}' }";
    for body in [call.to_owned(), format!("retry: {{ attempts: 2, body: [{call}] }}")] {
        let [short, long] = [300, 3_000].map(|count| {
            let mut world = World::default();
            world
                .run(&format!("[for_each: {{ items: '${{{{ input.items }}}}', body: [{body}] }}]"), &items(count))
                .output();
            assert_eq!(world.calls.len(), count);
            world.bytes / count
        });
        assert!(long < short * 3 / 2, "{short} bytes for each of 300 items, {long} for each of 3,000");
    }
}

#[test]
fn a_long_loop_fails_at_the_very_step_and_item() {
    let steps = "
- set: { sum: 0 }
- for_each:
    items: ${{ input.items }}
    body:
      - delay: 1
      - set: { sum: '${{ sum + item.i }}' }
      - if: { condition: item.i == 150, then: [{ name: odd one, call: { handler: down } }] }
- return: ${{ sum }}";
    let mut world = World::with_outages(1);
    let failed = world.run(steps, &items(250));
    assert_eq!(failed.0.step, "odd one");
    assert_eq!(world.retry(&failed).output(), (0..250).sum::<u32>().to_string());
}
