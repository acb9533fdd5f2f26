"""The table of metric names, as the usual libraries print them."""

import pytest

from trialyard.runner.metrics.direction import better, of_objective

LOWER = {
    "Keras": "loss val_loss val_mean_absolute_error root_mean_squared_error val_categorical_crossentropy logcosh "
    "binary_crossentropy kl_divergence squared_hinge false_negatives val_output_1_loss mean_absolute_percentage_error",
    "Lightning": "train_loss_epoch train_loss_step val/loss val_loss/dataloader_idx_0 valLoss Loss/val valRMSE",
    "Hugging Face": "eval_loss eval_runtime eval/wer eval_cer perplexity word_perplexity bits_per_byte val_bpb",
    "scikit-learn": "log_loss brier_score_loss brier_score davies_bouldin_score max_error hamming_loss fit_time "
    "mean_poisson_deviance coverage_error zero_one_loss inertia",
    "boosting": "validation_0-mlogloss eval-merror test-rmse-mean valid_0_l2 l1 binary_logloss multi_error rmsle "
    "error@0.7 poisson-nloglik gamma-deviance cross_entropy_lambda",
    "vision": "val/box_loss loss_giou loss_dice dice_loss iou_loss top1_err top5_error hd95 hausdorff_distance "
    "fid FID_score fid50k_full lpips frechet_inception_distance speed/inference(ms) fpr_at_95_tpr",
    "speech": "WER test_cer eer der rtf real_time_factor word_error_rate edit_distance",
    "others": "nll neg_log_likelihood negative_log_likelihood false_negative_rate sMAPE crps regret policy_loss "
    "latency_ms ms_per_token ttft_p99 peak_memory_mb time_to_accuracy steps_to_90_acc weight_update_time mean_rank",
    "by the last term": "rank_loss reward_model_loss si_sdr_loss accuracy_loss wind_speed_rmse valid_l2-mean val_kl "
    "wape rmsd sse minADE minFDE valloss per_token_nll inference_speed_s speed_sec mean_per_class_error",
}
HIGHER = {
    "Keras": "accuracy val_acc val_sparse_top_k_categorical_accuracy val_auc_1 precision_2 mean_io_u f1_score r2_score "
    "recall_at_precision dice_coef cosine_similarity true_positives",
    "Lightning": "val_acc_epoch val/acc1 MulticlassAccuracy BinaryAUROC valF1 val_MulticlassF1Score valAUC",
    "Hugging Face": "eval_accuracy eval_matthews_correlation eval_spearmanr eval_exact_match eval_rougeLsum rouge2 "
    "eval_samples_per_second eval_overall_f1 acc_norm pass@1 rewards/accuracies",
    "scikit-learn": "neg_log_loss neg_mean_squared_error test_neg_root_mean_squared_error neg_brier_score r2 R^2 R² "
    "mean_test_neg_mean_absolute_percentage_error explained_variance roc_auc_ovr f1_weighted balanced_accuracy "
    "d2_absolute_error_score mean_test_score score silhouette_score average_precision cohen_kappa neg_rmse",
    "boosting": "validation_1-auc aucpr auc_mu ndcg@10 map@5 nDCG",
    "vision": "mAP metrics/mAP50-95(B) bbox/AP50 coco/bbox_mAP_75 mIoU meanIoU val_dice psnr ms_ssim inception_score",
    "speech and text": "pesq stoi si_sdr si-snri bleu sacrebleu BLEU-4 chrF++ meteor bertscore_f1 mrr hits@10",
    "RL": "reward rollout/ep_rew_mean episode_reward_mean charts/episodic_return eval/success_rate win_rate",
    "others": "log_likelihood negative_predictive_value true_negative_rate throughput_per_cost tflops "
    "throughput_per_rank time_series_accuracy flops_per_s",
    "by the last term": "sem_seg/mIoU bbox_mAP_s ms_marco_mrr spearman_rank_correlation target_accuracy "
    "text_to_image_recall@1 mean_per_class_accuracy humaneval_pass@1 brier_skill_score mse_skill_score time/fps",
    "short": "top1 top5 eval_top1 R@1 P@10 AR@100 mar_100 APs PQ dsc rank1 corr pcc srcc elbo sharpe f0.5 val_score",
}
NEITHER = {
    "no word": "default value result objective metric fitness val entropy distance lr x",
    "conflict": "loss_accuracy acc_plus_latency error_auc reward_cost accuracy_over_time latency_score",
    "derived": "accuracy_drop acc_gap error_reduction loss_improvement delta_loss loss_weight loss_std acc_stderr "
    "best_f1_thresh rank_test_score inverse_loss one_minus_auc 1-accuracy -loss time_saved latency_reduction "
    "throughput_drop reward_variance grad_acc_steps return_code error_free_rate distance_to_reward",
    "both ways": "neg_loss neg_accuracy negative_reward anomaly_score risk_score attack_success_rate survival_time "
    "time_to_failure rewards/rejected flops GFLOPs model_flops memory_utilization RPS speed/inference watch_time",
    "unknown scores": "interval_score docking_score mmd_score mmd2_score winkler_score ce_loss_score",
    "another meaning": "bandwidth_usage dropped_fps self_bleu noise_sensitivity depth_map_l1 forget_acc mia_auc "
    "jailbreak_success_rate loss_recovered error_detection_rate on_time_rate time_to_collision time_on_site "
    "latency_slo_attainment requests_under_200_ms tar@fpr users_at_p99_latency",
    "quotients": "revenue_per_cost throughput/latency latency/throughput accuracy_per_training_time rmse_m/s",
}


@pytest.mark.parametrize(("way", "table"), [("lower", LOWER), ("higher", HIGHER), (None, NEITHER)])
def test_usual_names(way, table):
    names = " ".join(table.values()).split()
    assert {name: of_objective(name) for name in names if of_objective(name) != way} == {}


def test_compare_agrees_with_every_objective():
    names = " ".join([*LOWER.values(), *HIGHER.values()]).split()
    assert [name for name in names if better(name) != of_objective(name)] == []


@pytest.mark.parametrize(
    ("ending", "way"), [("time", "lower"), ("latency", "lower"), ("us", "lower"), ("throughput", "higher")]
)
def test_a_benchmark_is_judged_by_how_its_name_ends(ending, way):
    subjects = (
        "time_between_tokens mean_per_token warm_up train_per_step fwd_per_layer start_up latency_between_nodes "
        "inverse_fft session mixed_precision single_precision hash_map reward_model cross_entropy loss attack "
        "error_correction copy_under_numa0 all_to_all weight_update grad_acc end_to_end cold_start"
    )
    assert [subject for subject in subjects.split() if better(f"{subject}_{ending}") != way] == []


def test_flops_are_a_rate_in_a_benchmark():
    assert better("fp32_flops") == better("gflops") == "higher"
