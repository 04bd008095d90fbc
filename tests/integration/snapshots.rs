//! Which file a `snapshot` shows.

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn a_snapshot_whose_name_and_time_disagree_fails_until_order_is_set() {
    for (order, shown) in [("name", 7), ("modified", 6)] {
        let sandbox = Sandbox::new();
        sandbox.source("snapshot: true").deliver("customers_20240702.csv", "id\n7\n").run();
        sandbox.deliver("customers_20240630.csv", "id\n6\n").run_exiting(3);
        sandbox.assert_failed("customers_20240630.csv", &["`order`", "customers_20240702.csv"]);
        assert_eq!(sandbox.ids(), json!([7]));
        sandbox.alluvium(&["rebuild", "stream.yaml"]).exits(2).says(&["`order`"]);

        sandbox.source(&format!("snapshot: true, order: {order}")).run();
        assert_eq!(sandbox.ids(), json!([shown]));
    }
}

#[test]
fn the_names_are_compared_also_among_files_that_arrive_together() {
    let sandbox = Sandbox::new();
    sandbox
        .source("snapshot: true")
        .deliver("2024-07-02.csv", "id\n7\n")
        .deliver("2024-06-30.csv", "id\n6\n")
        .run_exiting(3);
    assert_eq!(sandbox.ids(), json!([7]));
}

#[test]
fn a_snapshot_of_mostly_rejected_rows_replaces_nothing() {
    let sandbox = Sandbox::new();
    sandbox.schema("id int, v int").source("snapshot: true").deliver("a.csv", "id,v\n1,1\n2,2\n3,3\n").run();
    sandbox.deliver("b.csv", "id,v\n1,1\n2,x\n3\n").run_exiting(3);
    sandbox.assert_failed("b.csv", &["2 of 3", "line 3"]);
    assert_eq!(sandbox.ids(), json!([1, 2, 3]));

    sandbox.remove("in/b.csv").deliver("c.csv", "id,v\n4,4\n\nSource: the ledger\nPrinted on a Monday\n").run();
    assert_eq!(sandbox.ids(), json!([4]));
}
