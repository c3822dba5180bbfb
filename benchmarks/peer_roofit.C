// Prints the seconds and the rise in -2 ln L of a warm RooFit conditional fit, with generated code.
void peer_roofit(const char *path, const char *poi_name, double value) {
  RooMsgService::instance().setGlobalKillBelow(RooFit::FATAL);
  TFile file(path);
  auto *workspace = file.Get<RooWorkspace>("combined");
  auto *config = static_cast<RooStats::ModelConfig *>(workspace->obj("ModelConfig"));
  RooAbsData *data = workspace->data("obsData");
  std::unique_ptr<RooAbsReal> nll{config->GetPdf()->createNLL(
      *data, RooFit::GlobalObservables(*config->GetGlobalObservables()), RooFit::EvalBackend("codegen"))};
  std::unique_ptr<RooArgSet> parameters{config->GetPdf()->getParameters(data)};
  RooArgSet start;
  parameters->snapshot(start);
  RooRealVar *poi = workspace->var(poi_name);
  poi->setMin(0);
  auto fit = [&](bool conditional) {
    if (conditional) {
      parameters->assign(start);
      poi->setVal(value);
    }
    poi->setConstant(conditional);
    RooMinimizer minimizer(*nll);
    minimizer.setPrintLevel(-1);
    minimizer.setStrategy(conditional ? 0 : 1);
    minimizer.minimize("Minuit2", "Migrad");
    return nll->getVal();
  };
  double held = 0, seconds = 1e9;
  for (int repeat = 0; repeat < 3; ++repeat) {
    TStopwatch watch;
    held = fit(true);
    seconds = std::min(seconds, watch.RealTime());
  }
  double best = fit(false);  // untimed, and from the conditional fit
  printf("RESULT %g %.6f\n", seconds, 2 * (held - best));
}
