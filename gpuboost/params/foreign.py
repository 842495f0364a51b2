"""Names that programs pass as parameters, but that the table lacks."""

# These tune XGBoost's speed, or switch on what always holds here.
WITHOUT_EFFECT = frozenset(
    """
    debug_synchronize deterministic_histogram extmem_single_page fail_on_invalid_gpu_id
    max_cached_hist_node max_row_perbatch n_gpus opt_dense_col predictor seed_per_iteration
    single_precision_histogram sparse_threshold tolerance use_label_encoder use_rmm
    validate_parameters
    """.split()
)

# Arguments of other calls, which XGBoost ignores among its parameters. Name: where it belongs.
STRAYS = {
    name: home
    for home, names in {
        "train's num_boost_round sets the rounds": """
            n_estimators num_boost_round num_round num_rounds nround nrounds n_rounds num_trees
            num_iterations iterations
            """,
        "it is an argument of train": """
            callbacks custom_metric early_stopping_rounds evals evals_result feval maximize obj
            verbose_eval xgb_model
            """,
        "it is an argument of cv": "metrics nfold stratified",
        "it is an argument of DMatrix": """
            enable_categorical feature_names feature_types feature_weights missing
            """,
        "it belongs to the estimators": """
            class_weight eval_set importance_type kwargs sample_weight validation_fraction
            """,
        "use verbosity, or train's verbose_eval": "verbose",
        "use eval_metric": "metric",
        "use early_stopping_rounds": "early_stopping early_stopping_round",
        "use nthread": "nthreads num_threads thread_count",
        "use device": "device_type task_type",
        "use booster": "boosting boosting_type",
    }.items()
    for name in names.split()
}

# LightGBM's and CatBoost's names for settings that change the model. Name: ours.
OTHER_LIBRARIES = {
    name: ours
    for ours, names in {
        "colsample_bylevel": "rsm",
        "colsample_bynode": "feature_fraction_bynode",
        "colsample_bytree": "feature_fraction sub_feature",
        "gamma": "min_gain_to_split min_split_gain",
        "learning_rate": "shrinkage_rate",
        "max_bin": "border_count",
        "max_cat_to_onehot": "one_hot_max_size",
        "max_depth": "depth",
        "max_leaves": "num_leaves",
        "min_child_samples": "min_data min_data_in_leaf",
        "min_child_weight": "min_sum_hessian_in_leaf",
        "num_class": "classes_count num_classes",
        "objective": "application loss_function",
        "rate_drop": "drop_rate",
        "reg_alpha": "lambda_l1",
        "reg_lambda": "l2_leaf_reg lambda_l2",
        "scale_pos_weight": "auto_class_weights class_weights is_unbalance",
        "seed": "random_seed",
        "subsample": "bagging_fraction",
    }.items()
    for name in names.split()
}
