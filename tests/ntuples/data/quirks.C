// Writes quirks.root and scores.root, with what only ROOT stores: root -l -b -q quirks.C
void write_histograms() {
  // Each grows a bin for a new label, and doubles when full, which leaves a spare bin.
  TH1D first("first", "", 1, 0, 1), second("second", "", 1, 0, 1), few("few", "", 1, 0, 1);
  TH1D none("none", "", 1, 0, 1);
  for (auto h : {&first, &second, &few}) h->SetCanExtend(TH1::kAllAxes);
  first.Fill("ee", 10); first.Fill("mm", 30); first.Fill("em", 2);
  second.Fill("mm", 3); second.Fill("tt", 7); second.Fill("ee", 1);
  few.Fill("em", 5);
  // Labelled from the last bin to the first.
  TH1D backwards("backwards", "", 3, 0, 3);
  const char *labels[] = {"ee", "mm", "em"};
  for (int bin = 3; bin > 0; bin--) {
    backwards.GetXaxis()->SetBinLabel(bin, labels[bin - 1]);
    backwards.SetBinContent(bin, bin);
  }
  TH1D buffered("buffered", "", 4, 0, 4), emptied("emptied", "", 4, 0, 4);
  TH1D extending("extending", "", 4, 0, 4), automatic("automatic", "", 10, 0, 0);
  TH1D counted("counted", "", 4, 0, 4);
  extending.SetCanExtend(TH1::kAllAxes);
  for (auto h : {&buffered, &emptied, &extending, &automatic, &counted}) {
    h->SetBuffer(100);
    for (double x : {-0.5, 0.5, 1.0, 1.5, 3.5, 5.7}) h->Fill(x, h == &counted ? 1 : 2);
  }
  emptied.BufferEmpty(0);
  TH2D plane("plane", "", 2, 0, 2, 3, 0, 3);
  plane.SetBuffer(100);
  plane.Fill(0.5, 2.5); plane.Fill(1.5, 0.5); plane.Fill(1.5, 0.5);
  for (auto h : {&first, &second, &few, &none, &backwards}) h->Write();
  for (auto h : {&buffered, &emptied, &extending, &automatic, &counted}) h->Write();
  plane.Write();
  buffered.Write("cycles"); counted.Write("cycles");
}

// A tree of one branch, which holds step, 2*step, ...
TTree *ramp(const char *name, const char *branch, double step, int entries = 4) {
  auto tree = new TTree(name, "");
  double value;
  tree->Branch(branch, &value);
  for (int entry = 1; entry <= entries; entry++) { value = step * entry; tree->Fill(); }
  tree->ResetBranchAddresses();
  return tree;
}

void quirks() {
  TFile other("scores.root", "recreate");
  ramp("scores", "score", 100)->Write();
  other.Close();

  TFile file("quirks.root", "recreate");
  write_histograms();
  ramp("extra", "y", 10)->Write();
  ramp("shifted", "x", -1)->Write();
  ramp("brief", "z", 1, 3)->Write();
  auto indexed = ramp("indexed", "x", 1);
  indexed->BuildIndex("x");
  indexed->Write();
  auto events = ramp("events", "x", 1);
  for (auto name : {"extra", "down=shifted", "brief", "indexed"}) events->AddFriend(name);
  events->AddFriend("scores", "scores.root");
  events->Write();

  TTree twins("twins", "");
  double one = 1, two = 2;
  twins.Branch("x", &one); twins.Branch("x", &two);
  twins.Fill();
  twins.Write();

  TTree lists("lists", "");
  int n;
  struct { float x[2], y[2]; } fixed;
  struct { int m; short few[3][2]; float last; } mixed;
  float both[6];
  lists.Branch("n", &n);
  lists.Branch("fixed", &fixed, "fx[2]/F:fy[2]/F");
  lists.Branch("mixed.", &mixed, "m/I:few[m][2]/S:last/F");
  auto varying = lists.Branch("varying", both, "vx[n]/F:vy[n]/F");
  varying->GetLeaf("vy")->SetAddress(both + 3);
  lists.GetLeaf("last")->SetAddress(&mixed.last);
  for (n = 0; n < 4; n++) {
    fixed = {{1.f * n, 10.f + n}, {20.f + n, 30.f + n}};
    mixed = {3 - n, {{1, 2}, {3, 4}, {5, 6}}, 0.5f * n};
    for (int i = 0; i < 3; i++) { both[i] = i + 1; both[3 + i] = -i - 1; }
    lists.Fill();
  }
  lists.Write();
}
